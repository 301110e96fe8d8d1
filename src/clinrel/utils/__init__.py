"""Atomic writes, locks, hashing and the cache directory."""
