"""Name normalisation, vocabularies, candidate retrieval and ranking."""
