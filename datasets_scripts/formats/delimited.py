"""Reader for CSV and TSV files."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from clinrel.datasets_scripts.formats.decoding import ENCODING_ERROR, SURROGATE, iter_lines
from clinrel.datasets_scripts.formats.headers import SAMPLE_ROWS, TableRow, find_header
from clinrel.datasets_scripts.formats.sources import ReadContext, ReadResults, Source, UnreadableError
from clinrel.datasets_scripts.formats.tables import has_valid_width, read_table
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.modeling.documents import MAX_DOCUMENT_CHARACTERS

_SAMPLE_LINES = 200
_SEPARATORS = ",\t;|"


class _Dialect(NamedTuple):
    separator: str
    skips_spaces: bool = False
    column_count: int = 0
    is_tsv_file: bool = False


def read_csv(source: Source, chunks: Iterable[str], context: ReadContext) -> ReadResults:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_DOCUMENT_CHARACTERS))
    lines = iter_lines(chunks)
    first_lines = list(islice(lines, _SAMPLE_LINES))
    separators = "\t" + _SEPARATORS if source.suffix == ".tsv" else _SEPARATORS
    if first_lines and (declaration := re.fullmatch(r'"?sep=(.)"?[,;\s]*', first_lines[0], re.IGNORECASE)):
        separators, first_lines[0] = declaration[1], "\n"
    candidates = [_score_separator(first_lines, separator, context.options) for separator in separators]
    _, dialect = max(candidates, key=lambda candidate: candidate[0])
    dialect = dialect._replace(is_tsv_file=source.suffix == ".tsv")
    yield from read_table(source, _iter_rows(chain(first_lines, lines), dialect, context.options.encoding), context)


def _score_separator(
    lines: list[str], separator: str, options: ReadOptions
) -> tuple[tuple[tuple[int, ...], int, bool], _Dialect]:
    """Score a separator by the rank of its header, then by the number of invalid rows."""
    sample = list(islice(_iter_rows(lines, _Dialect(separator), options.encoding), SAMPLE_ROWS))
    if (header := find_header(sample, options)) is None:
        is_split = bool(sample) and len(sample[0].cells) > 1
        return ((), is_split, not any(row.issues for row in sample)), _Dialect(separator)
    names = sample[header.position].cells
    invalid_count = sum(not has_valid_width(row.cells, len(names), len(names)) for row in sample[header.position :])
    skips_spaces = len(names) > 1 and all(name[:1] == " " for name in names[1:])
    return (header.rank, -invalid_count, skips_spaces), _Dialect(separator, skips_spaces, len(names))


def _iter_rows(lines: Iterable[str], dialect: _Dialect, encoding: str) -> Iterator[TableRow]:
    unread, pushed_back = iter(lines), deque[str]()
    consumed: list[str] = []

    def read_line() -> str:
        if line := pushed_back.popleft() if pushed_back else next(unread, ""):
            consumed.append(line)
        return line

    line_number = 1
    while True:
        consumed.clear()
        # Without `strict`, an unclosed quote would silently absorb the following rows.
        reader = csv.reader(
            iter(read_line, ""), delimiter=dialect.separator, skipinitialspace=dialect.skips_spaces, strict=True
        )
        cells, error = None, ""
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as csv_error:
            error = str(csv_error)
        if dialect.separator == "\t" and _has_literal_quotes(consumed, cells, dialect.column_count):
            pushed_back.extendleft(reversed(consumed[1:]))
            del consumed[1:]
            cells = _split_tabs(consumed[0])
        last_line = line_number + len(consumed) - 1
        if cells is None:
            if "field limit" in error:
                message = f"a cell is longer than {MAX_DOCUMENT_CHARACTERS:,} characters; split it, or close its quote"
                raise UnreadableError(message, line_number)
            message = f'a quote is misplaced by line {last_line}; quote the whole cell, and write " in it as ""'
            yield TableRow(line_number, [], {None: message})
        elif dialect.is_tsv_file and dialect.column_count == 1 and _may_be_several_rows(consumed, cells):
            message = (
                f"its quote closes on line {last_line}, so these lines can be one cell or several rows; "
                "rename the file to .csv for one cell, or add an id column for several rows"
            )
            yield TableRow(line_number, [], {None: message})
        elif content := "".join(cells).strip():
            is_undecodable = SURROGATE.search(content)
            yield TableRow(line_number, cells, {None: ENCODING_ERROR.format(encoding)} if is_undecodable else {})
        line_number += len(consumed)


def _has_literal_quotes(lines: list[str], cells: list[str] | None, column_count: int) -> bool:
    """Return whether the quotes of a TSV record are text. Databases export TSV without any quoting."""
    first = _split_tabs(lines[0])
    if len(first) != column_count:
        return False
    if cells is None or len(cells) != column_count:
        return True
    # The record is valid as quoted text. Its lines are rows if most resemble the first, or the last has a similar id.
    later = [_split_tabs(line) for line in lines[1:] if line.strip()]
    for index, cell in enumerate(first if later else ()):
        if cell and not cell.startswith('"'):
            matches = [len(row) == column_count and _get_shape(row[index]) == _get_shape(cell) for row in later]
            if (matches[-1] and re.search(r"\d", cell)) or 2 * sum(matches) > len(matches):
                return True
    return False


def _may_be_several_rows(lines: list[str], cells: list[str]) -> bool:
    """Return whether a record of a single column spans lines, without an escaped quote to show that it is quoted."""
    return len(lines) > 1 and '"' not in "".join(cells)


def _split_tabs(line: str) -> list[str]:
    return line.rstrip("\r\n").split("\t")


def _get_shape(cell: str) -> tuple[bool, set[str]]:
    """Return what the ids or dates of one column share: digits, and punctuation."""
    return bool(re.search(r"\d", cell)), set(re.findall(r"[^\w\s]", cell))
