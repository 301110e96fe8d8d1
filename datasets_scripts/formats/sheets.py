"""Selection of the sheets of a workbook that hold documents."""

import re
from collections.abc import Mapping, Sequence

from clinrel.datasets_scripts.formats.columns import ColumnError, is_prose, is_text_name, normalize_column_name
from clinrel.datasets_scripts.formats.headers import TableRow, create_missing_header_error, find_header
from clinrel.datasets_scripts.reading import ReadOptions

_CODEBOOK_TITLE = re.compile(
    r"(?i)code ?book|dictionary|legend|read ?me|instructions?|glossary|^(cover|about|key|variables|fields)$"
    r"|^(codes|lookups?|definitions|columns|schema)$|说明|字典|封面"
)

type Samples = Mapping[str, Sequence[TableRow]]


def select_sheets(samples: Samples, options: ReadOptions) -> list[str]:
    """Return the titles of the sheet with the best header, and of those that continue its table."""
    headers = {title: header for title, rows in samples.items() if (header := find_header(rows, options))}
    codebooks = {title for title in samples if _is_codebook(title, samples)}
    has_requested = {title for title, header in headers.items() if header.rank[0]}
    # A codebook is read only if nothing else can be meant.
    if (has_requested or set(samples)) <= codebooks:
        codebooks = set()
    headers = {title: header for title, header in headers.items() if title not in codebooks}
    listing = ", ".join(f"[{title}]" for title in samples)
    if not headers:
        raise ColumnError(f"{create_missing_header_error(options)} (sheets: {listing})")
    keys = {
        title: set(map(normalize_column_name, samples[title][header.position].list_values()))
        for title, header in headers.items()
    }
    best = max(headers, key=lambda title: headers[title].rank)
    text_keys = set(map(normalize_column_name, options.text_columns)) or set(filter(is_text_name, keys[best]))
    min_width = min(len(keys[best]), 2)  # a single column under the word "Notes" is a cover sheet
    selected = [
        title
        for title in headers
        if title == best or ((text_keys or keys[best]) <= keys[title] and len(keys[title]) >= min_width)
    ]
    others = [title for title in samples if title not in selected and title not in codebooks]
    if not headers[best].names_text_column and any(_has_prose_rows(samples[title]) for title in others):
        raise ColumnError(f"cannot tell which sheet holds the text: {listing}; set `text_columns`")
    return selected


def _is_codebook(title: str, samples: Samples) -> bool:
    """Return whether a sheet describes the others: by its title, or because a column lists their column names."""
    others = [rows for other, rows in samples.items() if other != title]
    if _CODEBOOK_TITLE.search(title):
        return any(len(rows) > 1 for rows in others)
    own_first_row = {normalize_column_name(value[:200]) for value in samples[title][0].list_values()}
    for index in range(3):
        column = {normalize_column_name(row.cells[index][:200]) for row in samples[title] if index < len(row.cells)}
        for row in (row for rows in others for row in rows[:3]):
            names = {normalize_column_name(value[:200]) for value in row.list_values() if not value.isdigit()}
            if len(names & column - own_first_row) >= 2:
                return True
    return False


def _has_prose_rows(rows: Sequence[TableRow]) -> bool:
    """Return whether a sheet is a table with text, as opposed to a cover sheet or a table of codes."""
    prose_rows = [row for row in rows if any(map(is_prose, row.cells))]
    return sum(len(row.list_values()) > 1 for row in prose_rows) >= max(1, len(rows) // 3) or len(prose_rows) > 5
