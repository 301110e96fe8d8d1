"""Selection of the columns or JSON fields that hold a document's text, id and `meta`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.modeling.documents import MAX_DOCUMENT_CHARACTERS, ClinrelError, Document

type Row = Mapping[str, Any]

ID_SEPARATOR = "_"
_TEXT_NAME = re.compile(
    r".*text|(clinical|case|progress)?notes?|contents?|body|document|sentence|report|narrative|abstract|description"
    r"|data|(brief|discharge)?summary|.*(文本|正文|内容)|病历|病案|医案|主诉|现病史"
)
_TEXT_LIST_NAME = re.compile(r"(.*text|document|sentence|report|paragraph|section|message|line|token|word)s")
# In order of preference. A patient id is not among them, because it does not identify a document.
_ID_NAMES = ("id", "documentid", "docid", "noteid", "textid", "reportid", "recordid", "nctid", "nctnumber", "编号")
_KEY_NAME = re.compile(r"(?i:mrn|.*[ _-]id)|.*[a-z]I[dD]|.*编号|序号|(住院|门诊|病案|病历)号")
_METADATA_NAME = re.compile(
    r"(?i:(.*[ ._-])?(date|time|timestamp|name|key|[gu]?uid|url|path)|patient|author|doctor"
    r"|(created|updated)[ _-]?(at|on)?)|.*[a-z](Date|Time|Name|Key)|.*(日期|时间|姓名)|患者"
)
_LABEL_FIELDS = ("entities", "relations", "findings", "label", "labels", "spans", "annotations", "comments")
_CODE_OR_DATE = re.compile(
    r"(?i)(?=.*\d)(?:[!-~]+|(?:[\d\W_年月日时分]|[ap]m|utc|gmt|(?<=\d)(?:st|nd|rd|th|t|z)|sat(?:urday)?"
    r"|(?:mon|tue|wed|thu|fri|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+)++)"
)
_COLUMNAR_REMEDY = 'if the file is laid out by column, save one record for each text (in pandas, orient="records")'


class ColumnError(ClinrelError):
    """A file lacks a column that the options name, or its text column is ambiguous."""


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return the same key for `Note Text`, `note_text` and `noteText`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def is_text_name(name: str) -> bool:
    return _is_short_name(name) and bool(_TEXT_NAME.fullmatch(normalize_column_name(name)))


def is_key_name(name: str) -> bool:
    """Return whether `name` is a conventional name for the id of a document or a patient."""
    return _is_short_name(name) and (
        normalize_column_name(name) in _ID_NAMES or bool(_KEY_NAME.fullmatch(name.strip()))
    )


def is_conventional_name(name: str) -> bool:
    is_other = name.strip().lower() in ("title", "date", "name", "label", "标题", "日期", "姓名")
    return is_other or is_text_name(name) or is_key_name(name)


def _is_short_name(name: str) -> bool:
    """Return whether `name` can be one column name. With a separator, it can be a whole row that was not split."""
    return len(name) <= 40 and len(name.split()) <= 3 and not re.search(r"[,;|\t]", name)


def is_prose(value: Any) -> bool:
    """Return whether `value` has three words or five Chinese characters, and is not a date."""
    if not isinstance(value, str) or not re.search(r"[^\W\d]\W* \S+ \W*[^\W\d]|[\u3400-\u9fff]{5}", value[:1000]):
        return False
    return not _is_code_or_date(value)


def _is_code_or_date(value: Any) -> bool:
    return not isinstance(value, str) or (len(value) <= 100 and bool(_CODE_OR_DATE.fullmatch(value.strip())))


def format_cell(value: Any, column: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas writes an empty cell as NaN
        return ""
    if isinstance(value, list):
        if any(isinstance(item, list | dict) for item in value):
            raise ClinrelError(f'"{column}" holds a list of lists or objects; save each text as one string')
        return "\n".join(format_cell(item, column) for item in value)
    if isinstance(value, dict):
        raise ClinrelError(f'"{column}" holds an object; name a field, as in "{column}.FIELD", or {_COLUMNAR_REMEDY}')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Columns:
    """The selected columns, as the file spells them."""

    text: tuple[str, ...]
    id: tuple[str, ...]
    keep: Mapping[str, str]  # key in `meta` -> column

    @property
    def names(self) -> list[str]:
        return [*self.text, *self.id, *self.keep.values()]

    def build_document(self, row: Row, default_id: str) -> Document:
        if not any(name in row for name in self.text):
            raise ClinrelError(f'the record has no "{self.text[0]}" field; add it')
        text = "\n".join(filter(None, (format_cell(row.get(name), name) for name in self.text)))
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise ClinrelError(f"the text is longer than {MAX_DOCUMENT_CHARACTERS:,} characters; split it")
        for name in self.id:
            if isinstance(value := row.get(name), list) and len(value) > 1:
                raise ClinrelError(f'"{name}" holds a list; choose another `id_column`, or {_COLUMNAR_REMEDY}')
        id_parts = [format_cell(row.get(name), name).strip() for name in self.id]
        document: Document = {"id": ID_SEPARATOR.join(id_parts) if any(id_parts) else default_id, "text": text}
        if self.keep:
            values = ((key, row.get(name)) for key, name in self.keep.items())
            document["meta"] = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in values
            }
        return document


def select_columns(
    names: Sequence[str], sample: Sequence[Row], options: ReadOptions, counts: Counter[str], quotable: Container[str]
) -> Columns:
    """Return the columns that `options` names, or else infers. A message shows only the `quotable` names."""

    def format_name(name: str) -> str:
        # A name that resembles a sentence may be a note, as in JSON that maps each text to its label.
        is_sentence = not _is_short_name(name) or re.search(r"[，。]|[\u3400-\u9fff]{8}", name)
        return name if name in quotable and not is_sentence else "(not shown)"

    def find_matches(requested: str) -> list[str]:
        key = normalize_column_name(requested)
        return [name for name in names if name == requested] or [n for n in names if normalize_column_name(n) == key]

    def find_column(requested: str, parameter: str) -> str:
        matches = find_matches(requested)
        if not matches:
            raise ColumnError(f'no column "{requested}"; set `{parameter}` to one of: {listing}')
        if len(matches) > 1:
            raise ColumnError(f'{len(matches)} columns are named "{format_name(matches[0])}"; rename all but one')
        return matches[0]

    listing = ", ".join(format_name(name) for name in names[:40] if name) + (", ..." if len(names) > 40 else "")
    id_names = options.id_columns or tuple(filter(find_matches, _ID_NAMES))[:1]
    id_columns = tuple(find_column(name, "id_column") for name in id_names)
    keep = {name: find_column(name, "keep_columns") for name in options.keep_columns}
    text_names = options.text_columns or (
        ["text"] if find_matches("text") else _infer_text([n for n in names if n and n not in id_columns], sample)
    )
    if not text_names:
        raise ColumnError(f"cannot tell which column holds the text; set `text_columns` to one or more of: {listing}")
    columns = Columns(tuple(find_column(name, "text_columns") for name in text_names), id_columns, keep)
    for name in () if options.text_columns else names:
        if (
            name not in columns.names
            and not name.startswith("meta.")
            and any(is_prose(row.get(name)) for row in sample)
        ):
            counts[f'files whose column "{format_name(name)}" also holds text, which `text_columns` would add'] += 1
    return columns


def _infer_text(names: list[str], sample: Sequence[Row]) -> list[str]:
    """Return the column with a conventional name unless another has more text, or else the only possible column."""
    values = {name: [row[name] for row in sample if row.get(name) not in (None, "")] for name in names}
    lengths, prose, candidates, nested = {}, [], [], []
    column_count = 0
    for name, column in values.items():
        key, is_list = normalize_column_name(name), any(isinstance(value, list) for value in column)
        if any(isinstance(value, dict) for value in column):  # its fields are columns too
            continue
        strings = list(_iter_strings(column))
        is_nested = any(isinstance(item, list | dict) for value in column if isinstance(value, list) for item in value)
        if is_list and key in _LABEL_FIELDS and (is_nested or not any(map(is_prose, strings))):
            continue
        if is_list and not any(column):
            continue
        column_count += 1
        is_metadata = is_key_name(name) or _METADATA_NAME.fullmatch(name.strip()[:100])
        if is_metadata or (column and all(map(_is_code_or_date, strings))):
            continue
        lengths[name] = sum(map(len, strings))
        if any(map(is_prose, strings)) or (is_list and (is_text_name(name) or _TEXT_LIST_NAME.fullmatch(key))):
            prose.append(name)
        if is_nested or (is_list and not any(map(is_prose, strings))):  # tokens, sections or codes
            nested.append(name)
        else:
            candidates.append(name)
    conventional = [name for name in candidates if is_text_name(name)]
    if len(conventional) > 1:
        conventional = [name for name in conventional if name in prose]
    # A column without prose is the text only if the file has no other column besides the id.
    only_column = [name for name in candidates if column_count == 1]
    for choices in (conventional, [name for name in prose if name not in nested], only_column):
        if len(choices) == 1:
            return choices if all(lengths[name] <= lengths[choices[0]] for name in prose) else []
    return []


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
