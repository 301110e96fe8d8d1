"""Detection of a table's header row. A data row must never be mistaken for it: errors show the header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clinrel.datasets_scripts.formats.columns import (
    ColumnError,
    is_conventional_name,
    is_key_name,
    is_prose,
    is_text_name,
    normalize_column_name,
)
from clinrel.datasets_scripts.reading import ReadOptions

SAMPLE_ROWS = 50
_MAX_TITLE_ROWS = 10


class TableRow(NamedTuple):
    line: int
    cells: list[str]
    issues: dict[int | None, str]  # by cell index; None for the whole row
    merged_indices: frozenset[int] = frozenset()  # cells that continue a merged cell of the previous row

    def list_values(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


class Header(NamedTuple):
    rank: tuple[int, ...]  # higher is more confident
    position: int  # in the sample
    is_certain: bool  # whether messages may quote its cells

    @property
    def names_text_column(self) -> bool:
        """Whether it has a requested column, or the column "text"."""
        return bool(self.rank[0] or self.rank[2])


def find_header(sample: Sequence[TableRow], options: ReadOptions) -> Header | None:
    """Return the most probable header in `sample`, or None if every row may be data."""
    requested = set(map(normalize_column_name, (*options.text_columns, *options.id_columns, *options.keep_columns)))
    headers = (_evaluate_row(sample, position, requested) for position in range(len(sample)))
    return max(filter(None, headers), key=lambda header: header.rank, default=None)


def create_missing_header_error(options: ReadOptions) -> ColumnError:
    if options.text_columns:
        return ColumnError(f'no column "{options.text_columns[0]}"; check `text_columns` against the header row')
    return ColumnError('found no header row that names the text; set `text_columns`, or add the header "text"')


def _evaluate_row(sample: Sequence[TableRow], position: int, requested: set[str]) -> Header | None:
    row = sample[position]
    values = row.list_values()
    keys = {normalize_column_name(value) for value in values if len(value) < 200}
    named = keys & (requested | {"text"})
    if not named and (position > _MAX_TITLE_ROWS or _has_data_values(values)):
        return None
    rows_below = [other.cells for other in sample[position + 1 :] if other.cells != row.cells]
    columns = [
        (cell.strip(), [cells[index].strip() for cells in rows_below if index < len(cells)])
        for index, cell in enumerate(row.cells)
        if cell.strip()
    ]
    text_columns = [
        (name, cells) for name, cells in columns if is_text_name(name) or normalize_column_name(name[:200]) in named
    ]
    conventional_count = sum(map(is_conventional_name, values))
    # No data row has both the name of a text column and, above ids, the name of an id column.
    has_key = any(is_key_name(name) and (name.isalpha() or _are_ids(cells)) for name, cells in columns)
    is_complete = has_key and any(not is_key_name(name) for name, _ in text_columns)
    heads_prose = any(any(map(is_prose, cells)) for _, cells in text_columns)
    looks_like_data = _has_data_values(values) or any(map(is_prose, values))
    if not is_complete:
        # A cell such as "text" can be a category, where the notes are in another column or the header is above.
        has_other_prose = any(is_prose(name) or any(map(is_prose, cells)) for name, cells in columns)
        may_be_category = not heads_prose and (has_other_prose or position > 0)
        if may_be_category and any(name in cells for name, cells in text_columns):
            return None
        if named and may_be_category and _has_data_values([name for name, _ in columns if name.lower() not in named]):
            return None
        if not heads_prose and not keys & requested and _is_note(columns):
            return None
        is_dated_title = not has_key and any(re.fullmatch(r" .*\b(19|20)\d\d\b.*", cell) for cell in row.cells[1:])
        if not named and (is_dated_title or not _has_column_names(columns, conventional_count)):
            return None
        is_explicit = bool(keys & requested) and heads_prose and not _has_data_values(values)
        if position and not is_explicit and not _follows_title_rows(sample, position, requested):
            return None
    is_certain = is_complete or (not looks_like_data and (has_key or _has_identifiers(columns)))
    rank = (len(keys & requested), is_complete, "text" in keys, conventional_count, len(values) > 1)
    return Header(rank, position, is_certain)


def _has_data_values(values: Sequence[str]) -> bool:
    return any(len(value) > 60 or not re.search(r"[^\W\d]", value) for value in values)


def _are_ids(cells: Sequence[str]) -> bool:
    return all(re.search(r"\d", cell) for cell in cells if cell)


def _is_note(columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Return whether a cell is prose, like the cells below it."""
    return any(is_prose(name) and any(map(is_prose, cells)) for name, cells in columns)


def _has_column_names(columns: Sequence[tuple[str, list[str]]], conventional_count: int) -> bool:
    """Return whether a row has a conventional name, a name in snake case, or a name above numbers."""
    names = [name for name, _ in columns]
    if any(is_conventional_name(name) and name in cells for name, cells in columns):
        return False
    if conventional_count:
        return conventional_count > 1 or not any(map(is_text_name, names)) or not any(map(is_prose, names))
    if any(is_prose(name) or re.search(r"[\d.,;，。]", name) for name in names):
        return False
    return any(re.fullmatch(r"[A-Za-z]+(_[A-Za-z]+)+", name) for name in names) or _has_numeric_column(columns)


def _has_numeric_column(columns: Sequence[tuple[str, list[str]]]) -> bool:
    return any(
        len(cells) > 1 and all(re.fullmatch(r"(?a)\S{0,20}\d\S{0,20}", cell) for cell in cells) for _, cells in columns
    )


def _has_identifiers(columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Return whether all names are identifiers in one case, and the row differs from the data below it."""
    names = " ".join(name for name, _ in columns)
    is_uniform = re.fullmatch(r"[a-z_ ]+|[A-Z_ ]+", names) and names.count(" ") == len(columns) - 1
    return bool(is_uniform) and (_has_numeric_column(columns[:1]) or all("_" in name for name, _ in columns))


def _follows_title_rows(sample: Sequence[TableRow], position: int, requested: set[str]) -> bool:
    """Return whether every row above `position` is a title or a comment, and so not a row of the table."""
    row, rows_below = sample[position], sample[position + 1 :]
    rows_above = [values for other in sample[:position] if (values := _join_split_title(other, row))]
    width = len(row.list_values())
    if any(normalize_column_name(value[:200]) in (requested | {"text"}) for values in rows_above for value in values):
        return False
    if all(_is_comment(values) for values in rows_above):
        return True
    # A blank line above the row, and none below it, ends a block of titles.
    is_separated = row.line - sample[position - 1].line > 1 and all(r.line == row.line + 1 for r in rows_below[:1])
    if is_separated and position <= _MAX_TITLE_ROWS and not any(map(_is_header_like, rows_above)):
        return True
    if width == 1:
        return len(rows_above) == 1 and len(rows_above[0]) == 1 and len(rows_above[0][0].split()) > 1
    if 2 * sum(len(other.cells) > 1 for other in rows_below) < len(rows_below):  # a single column with a separator
        return False
    return all(len(values) == 1 or 2 * len(values) <= width or _is_comment(values) for values in rows_above)


def _join_split_title(row: TableRow, header: TableRow) -> list[str]:
    """Return the values of `row`, as one if it is a title that contains the separator, such as "Notes, May 2024"."""
    values = row.list_values()
    has_spaces = all(cell[0] == " " for cell in row.cells[1:] if cell) and all(cell[:1] != " " for cell in header.cells)
    may_be_header = len(values) == len(header.list_values()) and not re.search(r"\d", "".join(values))
    return [" ".join(values)] if values and has_spaces and not may_be_header else values


def _is_header_like(values: Sequence[str]) -> bool:
    return len(values) > 2 and not _has_data_values(values)


def _is_comment(values: Sequence[str]) -> bool:
    return values[0].startswith("# ") or (len(values) > 1 and values[0].endswith((":", "：")))
