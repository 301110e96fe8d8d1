"""Parsing of a date column. The order of day and month is decided for the whole column, never per cell."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime

from dateutil import parser

from clinrel.modeling.documents import ClinrelError

_MISSING_VALUES = ("", "none", "null", "na", "n/a", "nan", "nat", "<na>", "-")
_YEAR_FIRST = re.compile(
    r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)(?!\d) ?[日号號]?|(\d{4})(\d\d)(\d\d)(?:\.0$|(?!\d))"
)
_YEAR_LAST = re.compile(r"(\d\d?) ?[-/.] ?(\d\d?) ?[-/.] ?(\d{4})(?!\d)")
_TIME = re.compile(r"(\d\d?)[:时時](\d\d)(?::(\d\d))?")
_REMEDY = "write dates as YYYY-MM-DD"


class DateColumn:
    """Collects the evidence for the order of day and month while it parses the cells of the column `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        # The first document that is valid only day-first, only month-first, or both ways with different dates.
        self._document_ids: dict[str, str] = {}

    def parse_cell(self, value: object, document_id: str) -> tuple[datetime | None, datetime | None]:
        """Return the date read day-first and month-first. Both are None for an empty cell."""
        text = unicodedata.normalize("NFKC", str(value)).strip()
        if text.casefold() in _MISSING_VALUES:
            return None, None
        if match := _YEAR_LAST.match(text):
            first, second, year = map(int, match.groups())
            day_first, month_first = _make_date(year, second, first, text), _make_date(year, first, second, text)
        elif match := _YEAR_FIRST.match(text):
            year, month, day = map(int, filter(None, match.groups()))
            day_first = month_first = _make_date(year, month, day, text)
        else:
            day_first = month_first = _parse_named_month(text)
        if not (day_first or month_first):
            raise ClinrelError(f"document {document_id}: the column {self.name} holds no complete date; {_REMEDY}")
        if day_first != month_first:
            order = "both" if day_first and month_first else "day" if day_first else "month"
            self._document_ids.setdefault(order, document_id)
        return day_first, month_first

    def is_day_first(self) -> bool:
        """Return the order that all parsed cells allow. Raise if they allow neither, or both with different dates."""
        ids = self._document_ids
        if "day" in ids and "month" in ids:
            raise ClinrelError(
                f"the column {self.name} has the day first in document {ids['day']} and the month first in document "
                f"{ids['month']}; {_REMEDY}"
            )
        if list(ids) == ["both"]:
            raise ClinrelError(
                f"the column {self.name} is ambiguous: day and month could be in either order, as in document "
                f"{ids['both']}; {_REMEDY}"
            )
        return "day" in ids


def _make_date(year: int, month: int, day: int, text: str) -> datetime | None:
    match = _TIME.search(text)
    hour, minute, second = map(int, match.groups("0")) if match else (0, 0, 0)
    if period := re.search(r"(?i)([ap])\.?m\b|([上下])午", text):
        hour = hour % 12 + 12 * ((period[1] or period[2]).lower() in "p下")
    with suppress(ValueError):
        return datetime(year, month, day, hour, minute, second)
    return None


def _parse_named_month(text: str) -> datetime | None:
    """Parse a date such as 5 March 2024. Two different defaults reveal a missing year, month or day."""
    if any(parser.parserinfo().month(word) for word in re.findall(r"[A-Za-z]{3,}", text)):
        with suppress(ValueError, OverflowError):
            first, second = (parser.parse(text, default=datetime(n, n, n), ignoretz=True) for n in (1, 3))
            return first if first == second else None
    return None
