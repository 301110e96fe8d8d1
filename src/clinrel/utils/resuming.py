"""Settings comparison for resumable training and extraction."""

from typing import Any


def describe_changed_settings(stored: dict[str, Any], current: dict[str, Any]) -> str:
    """Return the comma-separated names of the settings that differ between `stored` and `current`."""
    return ", ".join(sorted(name for name in stored.keys() | current.keys() if stored.get(name) != current.get(name)))
