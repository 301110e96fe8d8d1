"""The synonym table: the built-in rows, overridden by the user's."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from clinrel.linking.names import get_spelling_key, join_tokens, normalize_name, tokenize_name
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.paths import StrPath

BUILT_IN_TABLE = Path(__file__).with_name("synonyms.csv")
_ANY_TYPE = ""

type _Table = dict[tuple[str, str], str]  # (type, spelling key) -> preferred name


class SynonymTable:
    """The mapping from synonyms to preferred names. It also applies inside longer names."""

    def __init__(self, path: StrPath | None = None) -> None:
        self._names = _read_table(BUILT_IN_TABLE)
        if path:
            rows = _read_table(Path(path))
            # If the user renames a built-in name, its built-in synonyms follow.
            for entity_type in {entity_type for entity_type, _ in rows}:
                for (row_type, key), name in list(self._names.items()):
                    if row_type == _ANY_TYPE and (renamed := rows.get((entity_type, get_spelling_key(name)))):
                        self._names[entity_type, key] = renamed
            self._names |= rows
        self._key_prefixes = {key[:end] for _, key in self._names for end in range(1, len(key) + 1)}

    def get_preferred_name(self, entity_type: str, key: str) -> str | None:
        """Return the preferred name for the spelling key `key`, if the table has one."""
        return self._names.get((entity_type.casefold(), key)) or self._names.get((_ANY_TYPE, key))

    def get_key(self, entity_type: str, name: str) -> str:
        """Return the spelling key of `name` after synonym replacement.

        >>> SynonymTable().get_key("Drug", "SARS-CoV-2 vaccine")
        'covid19vaccine'
        """
        return join_tokens(self._replace_synonyms(entity_type, name))

    def rewrite_name(self, entity_type: str, name: str) -> str:
        """Return `name` with preferred names for its synonyms, or unchanged if it contains none."""
        tokens = self._replace_synonyms(entity_type, name)
        if join_tokens(tokens) == get_spelling_key(name):
            return name
        return " ".join(self.get_preferred_name(entity_type, token) or token for token in tokens)

    def get_key_without_prefix(self, entity_type: str, name: str) -> str:
        """Return the key of what follows a leading table name: "plasma" for "anti-SARS-CoV-2 plasma". Else ""."""
        tokens = self._replace_synonyms(entity_type, name)
        prefix, *remainder = tokens[1:] if tokens[0] == "anti" and tokens[1:] else tokens
        return join_tokens(remainder) if self.get_preferred_name(entity_type, prefix) else ""

    def _replace_synonyms(self, entity_type: str, name: str) -> tuple[str, ...]:
        """Iterate to a fixed point: "SARS-CoV-2 virus infection" takes three replacements to become "COVID-19"."""
        tokens, seen = tokenize_name(name), set()
        while tokens not in seen:
            seen.add(tokens)
            runs = groupby(self._replace_once(entity_type, tokens))  # "COVID-19 (SARS-CoV-2)" repeats one name
            tokens = tuple(
                token for key, run in runs for token in ([key] if self.get_preferred_name(entity_type, key) else run)
            )
        return tokens

    def _replace_once(self, entity_type: str, tokens: Sequence[str]) -> Iterator[str]:
        start = 0
        while start < len(tokens):
            replacement, next_start = tokens[start], start + 1
            for end in range(start + 1, len(tokens) + 1):
                if (key := join_tokens(tokens[start:end])) not in self._key_prefixes:
                    break
                if name := self.get_preferred_name(entity_type, key):
                    replacement, next_start = get_spelling_key(name), end
            yield replacement
            start = next_start


def _read_table(path: Path) -> _Table:
    table: _Table = {}
    for line_number, name, synonym, entity_type in _read_rows(path):
        if get_spelling_key(table.setdefault((entity_type, get_spelling_key(synonym)), name)) != get_spelling_key(name):
            raise ClinrelError(f"{path}:{line_number}: an earlier row maps this synonym to another name; remove one")
    for (entity_type, _), name in list(table.items()):
        table.setdefault((entity_type, get_spelling_key(name)), name)
    for (entity_type, key), name in table.items():
        seen = set()
        while (target := table[entity_type, get_spelling_key(name)]) != name:
            if name in seen:
                raise ClinrelError(f"{path}: {name!r} and {target!r} are synonyms of each other; keep one direction")
            seen.add(name)
            name = target
        table[entity_type, key] = name
    return table


def open_table(path: Path, text: str, required_columns: Sequence[str]) -> tuple[Any, list[str]]:
    """Return a CSV reader of the rows of `text` below the header, and the header. Excel's delimiter is regional."""
    for delimiter in "\t,;":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        with suppress(csv.Error):  # raised by quoted cells when the delimiter is wrong
            for cells in rows:
                if set(required_columns) <= set(header := [cell.strip().casefold() for cell in cells]):
                    return rows, header
    raise ClinrelError(f"{path}: the first row must be the header, with the columns {' and '.join(required_columns)}")


def _read_rows(path: Path) -> Iterator[tuple[int, str, str, str]]:
    try:
        rows, header = open_table(path, path.read_text("utf-8-sig"), ["name", "synonym"])
        for cells in rows:
            row = dict(zip(header, map(normalize_name, cells), strict=False))
            if any(cells[len(header) :]):
                raise ClinrelError(f"{path}:{rows.line_num}: too many cells; use one row per synonym, and quote commas")
            if row.get("name") and row.get("synonym"):
                yield rows.line_num, row["name"], row["synonym"], row.get("type", _ANY_TYPE).casefold()
            elif any(row.values()):
                raise ClinrelError(f"{path}:{rows.line_num}: a row needs both a name and a synonym")
    except (UnicodeDecodeError, csv.Error) as error:
        raise ClinrelError(f'{path}: not a CSV file in UTF-8 ({error}); save it as "CSV UTF-8"') from error
