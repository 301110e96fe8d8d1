"""The HTTP API and request batching."""
