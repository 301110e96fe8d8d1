"""Model loading and resumable extraction from files."""
