"""Selection of the documents to label next."""
