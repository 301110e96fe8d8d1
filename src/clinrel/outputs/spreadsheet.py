"""CSV writing with protection against formula injection."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import IO

from clinrel.modeling.parsing import replace_surrogates
from clinrel.utils.atomic import open_atomic
from clinrel.utils.paths import StrPath

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


class SpreadsheetWriter:
    """A `csv.writer` that prefixes an apostrophe to any string that a spreadsheet would evaluate as a formula."""

    def __init__(self, file: IO[str]) -> None:
        self._writer = csv.writer(file)

    def writerow(self, row: Iterable[object]) -> None:
        self._writer.writerow(map(_escape_cell, row))

    def writerows(self, rows: Iterable[Iterable[object]]) -> None:
        for row in rows:
            self.writerow(row)


def create_csv_writer(file: IO[str]) -> SpreadsheetWriter:
    """Return a writer for `file`, which must be opened with `newline=""`."""
    return SpreadsheetWriter(file)


@contextmanager
def open_csv_writer(target: StrPath | IO[str]) -> Iterator[SpreadsheetWriter]:
    """Yield a writer for a stream, or for a path that is written atomically with the byte-order mark Excel needs."""
    if isinstance(target, str | PathLike):
        with open_atomic(target, encoding="utf-8-sig") as file:
            yield SpreadsheetWriter(file)
    else:
        yield SpreadsheetWriter(target)


def _escape_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
    return replace_surrogates(f"'{value}" if is_formula else value)
