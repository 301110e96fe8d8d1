"""Reader for Excel workbooks, with each cell as Excel displays it. openpyxl is slow to import, so import it lazily."""

import datetime
import logging
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import ParseError, iterparse
from xml.parsers import expat
from zipfile import BadZipFile

from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from clinrel.datasets_scripts.formats.decoding import SURROGATE
from clinrel.datasets_scripts.formats.headers import SAMPLE_ROWS, TableRow
from clinrel.datasets_scripts.formats.sheets import select_sheets
from clinrel.datasets_scripts.formats.sources import (
    ReadContext,
    ReadResults,
    Source,
    UnreadableError,
    open_seekable,
    open_zip,
)
from clinrel.datasets_scripts.formats.tables import read_table

logger = logging.getLogger(__name__)

_MAX_CELL_CHARACTERS = 32_767
_INVALID_WORKBOOK = "not an .xlsx workbook, or one that is corrupt or encrypted; save it again from Excel"
_OPENPYXL_ERRORS = (BadZipFile, ParseError, expat.ExpatError, LookupError, TypeError, ValueError, OSError)


def read_workbook(source: Source, context: ReadContext) -> ReadResults:
    counts = context.report.counts
    with open_seekable(source) as stream, TemporaryFile() as spool:
        try:
            open_zip(stream)  # enforces the size limits
            workbook = _Workbook(stream, spool)
        except _OPENPYXL_ERRORS:
            raise UnreadableError(_INVALID_WORKBOOK) from None
        samples = {
            sheet.title: rows
            for sheet in workbook.sheets
            if (rows := list(islice(workbook.iter_rows(sheet.title, Counter()), SAMPLE_ROWS)))
        }
        visible = [sheet.title for sheet in workbook.sheets if sheet.sheet_state == "visible"]
        visible_samples = {title: rows for title, rows in samples.items() if title in visible}
        selected = select_sheets(visible_samples, context.options) if samples else []
        for title in samples:
            location = f"{source.location}[{title}]"
            if title in selected:
                sheet_id = f"{source.id}:{title}" if len(selected) > 1 else source.id
                rows_iterator = workbook.iter_rows(title, counts)
                yield from read_table(source._replace(location=location, id=sheet_id), rows_iterator, context, True)
            else:
                logger.warning("%s: skipped, as it is hidden or has other columns than [%s]", location, selected[0])
                counts["sheets that are hidden or have other columns"] += 1


class _SpooledStrings:
    """The shared string table, which holds all text of a workbook. openpyxl would load it into memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._ends = spool, array("Q", [0])

    def load_table(self, stream: IO[bytes]) -> None:
        namespace = f"{{{SHEET_MAIN_NS}}}"
        events = iterparse(stream, ("start", "end"))
        _, table = next(events)
        for event, node in events:
            if event == "end" and node.tag == f"{namespace}si":
                text = "".join(run.findtext(f"{namespace}t", "") for run in (node, *node.iterfind(f"{namespace}r")))
                self._ends.append(self._ends[-1] + self._spool.write(text.encode()))
                table.clear()

    def __getitem__(self, index: int) -> str:
        self._spool.seek(self._ends[index])
        return self._spool.read(self._ends[index + 1] - self._ends[index]).decode()


class _StreamingReader(ExcelReader):
    def __init__(self, stream: IO[bytes], strings: _SpooledStrings, data_only: bool) -> None:
        super().__init__(stream, read_only=True, data_only=data_only, keep_links=False)
        self.shared_strings = strings
        self.read()
        for sheet in self.wb.worksheets:
            sheet.reset_dimensions()  # some programs declare a size that would truncate the sheet

    def read_strings(self) -> None:
        """Do nothing: `_Workbook` loads the strings."""


class _Workbook:
    def __init__(self, stream: IO[bytes], spool: IO[bytes]) -> None:
        self._stream, self._strings = stream, _SpooledStrings(spool)
        self._reader = reader = _StreamingReader(stream, self._strings, data_only=True)
        if (part := reader.package.find(SHARED_STRINGS)) is not None:
            with reader.archive.open(part.PartName[1:]) as table:
                self._strings.load_table(table)
        self.sheets = reader.wb.worksheets
        self._sheet_paths = {sheet.name: relationship.target for sheet, relationship in reader.parser.find_sheets()}
        self._merged_ranges: dict[str, dict[int, list[tuple[int, int]]]] = {}

    @cached_property
    def _formula_workbook(self) -> Any:
        return _StreamingReader(self._stream, self._strings, data_only=False).wb

    def iter_rows(self, title: str, counts: Counter[str]) -> Iterator[TableRow]:
        formula_rows: Iterator[tuple[int, Any]] | None = None
        merged_values: dict[int, tuple[int, str]] = {}  # column index -> last line, value
        try:
            merged_ranges = self._find_merged_ranges(title)
            for line, cells in enumerate(self._reader.wb[title].iter_rows(), 1):
                issues: dict[int | None, str] = {
                    index: f"cell {cell.coordinate} holds an Excel error; correct it, or type ' before the text"
                    for index, cell in enumerate(cells)
                    if cell.data_type == "e"
                }
                # A formula without a cached result looks like an empty cell, except in a second pass.
                if any(cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n" for cell in cells):
                    formula_rows = formula_rows or enumerate(self._formula_workbook[title].iter_rows(), 1)
                    formulas = next(row for number, row in formula_rows if number == line)
                    for index, (cell, formula) in enumerate(zip(cells, formulas, strict=True)):
                        if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                            issues[index] = f"cell {cell.coordinate} is a formula with no result; save it from Excel"
                values = [_format_cell(cell) for cell in cells]
                if truncated_count := sum(len(value) == _MAX_CELL_CHARACTERS for value in values):
                    counts["cells at Excel's length limit, which may be truncated"] += truncated_count
                has_content = bool(issues or "".join(values).strip())
                merged_values = {index: merged for index, merged in merged_values.items() if merged[0] >= line}
                for index, (_, value) in merged_values.items():
                    values += [""] * (index + 1 - len(values))
                    values[index] = value
                if has_content:
                    yield TableRow(line, values, issues, frozenset(merged_values))
                for index, last_line in merged_ranges.get(line, ()):
                    merged_values[index] = last_line, values[index] if index < len(values) else ""
        except _OPENPYXL_ERRORS:
            raise UnreadableError(_INVALID_WORKBOOK) from None

    def _find_merged_ranges(self, title: str) -> dict[int, list[tuple[int, int]]]:
        """Return the column index and last line of each range, by first line. Read-only openpyxl omits them."""
        if title not in self._merged_ranges:
            ranges = self._merged_ranges[title] = defaultdict(list)

            def handle_element(tag: str, attributes: dict[str, str]) -> None:
                if tag.endswith("mergeCell"):
                    first_column, first_line, _, last_line = range_boundaries(attributes["ref"])
                    ranges[first_line].append((first_column - 1, last_line))

            parser = expat.ParserCreate()
            parser.StartElementHandler = handle_element
            with self._reader.archive.open(self._sheet_paths[title]) as stream:
                parser.ParseFile(stream)
        return self._merged_ranges[title]


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        text = unescape(value)  # a carriage return is stored as _x000D_, and an emoji can be two such escapes
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if SURROGATE.search(text) else text
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        return _format_integer(int(value), cell.number_format)
    return str(value)


def _format_integer(number: int, number_format: str) -> str:
    """Apply a format for codes, such as 000000, 000-000 or "P"0000."""
    parts = re.findall(r'"[^"]*"|\\.|_.|.', number_format.split(";")[0])
    digit_count = parts.count("0")
    if number < 0 or digit_count < 2 or not all(part in "0- " or len(part) > 1 for part in parts):
        return str(number)
    digits = str(number).zfill(digit_count)
    overflow = len(digits) - digit_count
    groups = iter([digits[: overflow + 1], *digits[overflow + 1 :]])
    return "".join(next(groups) if part == "0" else part.strip('"\\') for part in parts if part[0] != "_").strip()
