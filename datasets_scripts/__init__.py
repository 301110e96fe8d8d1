"""Readers and writers of documents, and corpora."""
