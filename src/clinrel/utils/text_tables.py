"""Aligned columns for a terminal, where an East Asian wide character occupies two cells."""

import unicodedata
from collections.abc import Container, Sequence

_MAX_COLUMN_WIDTH = 48  # a longer cell overflows its column instead of widening every row


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with control and bidirectional formatting characters escaped."""
    return "".join(
        character if character.isprintable() else " " if character.isspace() else ascii(character)[1:-1]
        for character in text
    )


def get_display_width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me")
    )


def format_table(rows: Sequence[Sequence[str]], right_aligned: Container[int] = (), indent: str = "") -> str:
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [min(max(map(get_display_width, column)), _MAX_COLUMN_WIDTH) for column in zip(*cells, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - get_display_width(cell))
        return padding + cell if column in right_aligned else cell + padding

    return "\n".join((indent + "  ".join(pad_cell(*cell) for cell in enumerate(row))).rstrip() for row in cells)
