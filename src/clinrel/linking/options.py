"""Linking defaults. This module is separate so that `--help` imports neither numpy nor scipy."""

DEFAULT_THRESHOLD = 0.8
