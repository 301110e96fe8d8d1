"""Corpus specifiers, loading, splits and the starter corpora."""
