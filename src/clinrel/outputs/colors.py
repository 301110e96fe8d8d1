"""The color of an entity type. It depends only on the type's name, so it is the same on every page."""

import zlib

# OKLCH hues in degrees. Within each bundled schema they are at least 45 degrees apart.
_SCHEMA_HUES = {
    **{"Disease": 20, "Severity": 75, "Item": 140, "Procedure": 195, "Drug": 258, "Symptom": 315},
    **{"症状": 315, "部位": 170, "程度": 75},
}


def get_type_hue(entity_type: str) -> int:
    """Return the OKLCH hue of `entity_type` in degrees. A type outside the bundled schemas gets a hash of its name."""
    return _SCHEMA_HUES.get(entity_type, zlib.crc32(entity_type.encode(errors="replace")) % 360)


def get_type_color(entity_type: str) -> str:
    """Return the CSS color of `entity_type`, dark enough for text and lines on white.

    >>> get_type_color("Drug")
    'oklch(55% 0.15 258)'
    """
    return f"oklch(55% 0.15 {get_type_hue(entity_type)})"
