"""Normalisation of findings to one term per symptom: 纳呆 and 不思饮食 are both 纳差."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

from opencc import OpenCC

from clinrel.linking.synonyms import open_table
from clinrel.modeling.documents import ClinrelError, Document, Finding
from clinrel.utils.paths import StrPath

_HAN = re.compile(r"[\u3400-\u9fff]")
_SIDE = re.compile(r"(?:左右|[左右双两]|[患一单](?=侧))[侧边]?(?=.)")
_BODY_SUFFIX = re.compile(r"(?<=.)(?:部位|[部中内里处间区]|两?侧|周围)$")
_SYMPTOM_AFFIX = re.compile(
    r"^(?:(?:自觉|质量|[发作感觉时色量质呈])[偏较稍略]?|[偏较稍略])(?=.)|(?<=.)(?:感|不止|不已|频作|不适|不舒)$"
)
_INVISIBLE = re.compile("[\0\u200b\ufeff]")
_MAX_BODY_LENGTH = 6
_TONGUE_OR_PULSE = re.compile(r"(?!舌(?:痛|麻|强|痒|热|烂))(?:[舌苔脉]|指纹|[少无]苔)")
# Terms without a body area, and the specific terms that each can refer back to.
_GENERIC_TERMS = {
    "疼痛": re.compile(r"(?<![压跳叩])痛经?$"),
    "浮肿": re.compile(r"[浮水]肿$"),
    "肿胀": re.compile(r"肿[胀大]?$"),
    "麻木": re.compile(r"麻木?$"),
    "汗出": re.compile(r"[多自盗冷]汗$|汗出$"),
    "皮疹": re.compile(r"疹$|^风团$"),
    "出血": re.compile(r"[血衄]$|^血尿$"),
    **{
        term: re.compile(f"{term.removeprefix('瘙')}$")
        for term in ("瘙痒", "胀", "闷", "酸", "坠", "压痛", "包块", "活动受限", "溃疡", "结节")
    },
}


class TermTable:
    """The built-in table of symptom terms, extended by the user's.

    Args:
        path: A UTF-8 CSV file with the columns `term` and `variant`. `|` separates several variants in a cell. Its rows
            override the built-in ones, and a row whose variant is a built-in term renames that term.

    Raises:
        ClinrelError: If the file is malformed, or maps one variant to two terms.

    Example:
        >>> table = TermTable()
        >>> table.get_term("不思飲食"), table.get_term("疼", body="前额"), table.get_term("溏", body="大便")
        ('纳差', '头痛', '便溏')
    """

    def __init__(self, path: StrPath | None = None) -> None:
        self.user_terms = {} if path is None else _read_variants(Path(path))
        self._terms, self._bodies, self._symptoms = _read_built_in_tables()
        self._find_term = lru_cache(maxsize=10_000)(self._compute_term)

    def get_term(self, symptom: str, body: str | None = None) -> str:
        """Look up the term of one finding.

        Args:
            symptom: The symptom as written, in Simplified or Traditional characters. It may include its body area.
            body: The body area as written, if it is a separate entity.

        Returns:
            The term from the user's table, else from the built-in one, else the normalised `body` and `symptom` joined.

        Example:
            >>> TermTable().get_term("偏稀", body="大便")
            '便溏'
        """
        return self._find_term(symptom, body or "")

    def _compute_term(self, symptom: str, body: str) -> str:
        symptom, body = normalize_text(symptom), normalize_text(body)
        if not _HAN.search(symptom):
            text = symptom if f" {body} " in f" {symptom} " else f"{body} {symptom}".strip()
            return self.user_terms.get(text, text)
        symptom, body = symptom.replace(" ", ""), body.replace(" ", "")
        spellings, default = self._list_spellings(symptom, body)
        for spelling in spellings:
            if spelling in self.user_terms:
                return self.user_terms[spelling]
            if spelling in self._terms:
                return self.user_terms.get(self._terms[spelling], self._terms[spelling])
        return self.user_terms.get(default, default)

    def _list_spellings(self, symptom: str, body: str) -> tuple[list[str], str]:
        """Return the table keys to try, from the most literal to the most normalised, and the default term."""
        spellings = [symptom if symptom.startswith(body) else body + symptom]
        is_split = symptom.startswith(body) and symptom != body
        if is_split:
            body, symptom = self._split_body(spellings[0]) or (body, symptom.removeprefix(body))
        # One character of a whole mention may not be a body area at all, as in 食物反流.
        is_uncertain = is_split and len(body) == 1
        body = self._normalize_body(body) if body else ""
        stem = symptom if symptom in self._symptoms else _SYMPTOM_AFFIX.sub("", symptom) or symptom
        core = self._symptoms.get(stem, "痛" if body and stem.endswith(("痛", "疼")) and len(stem) < 3 else None)
        spellings += [body + symptom, body + stem, body + (core or stem)]
        if core is None and len(symptom) > 1 and body not in ("舌", "苔", "脉"):
            spellings += [symptom, stem]  # a complete symptom makes its body area redundant: 胃中 + 泛酸
        return spellings, spellings[0] if is_uncertain and core is None else body + (core or symptom)

    def _split_body(self, text: str) -> tuple[str, str] | None:
        """Split a mention that includes its body area, such as 右膝关节疼痛, at the longest known area."""
        for length in range(min(len(text) - 1, _MAX_BODY_LENGTH), 0, -1):
            if self._normalize_body(text[:length]) in self._bodies:
                return text[:length], text[length:]
        return None

    def _normalize_body(self, body: str) -> str:
        unsided = _SIDE.sub("", body)
        names = (body, unsided, _BODY_SUFFIX.sub("", unsided))
        return next((self._bodies[name] for name in names if name in self._bodies), unsided)


class TermContext:
    """Resolves a term without a body area from the earlier terms of one patient: 痛 after 头痛 is 头痛."""

    def __init__(self) -> None:
        self._candidates: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def resolve_term(self, term: str, has_body: bool, status: str) -> str:
        """Return the most often mentioned term that `term` can refer to, or `term` itself if there is none or a tie."""
        if not has_body and (ranked := self._candidates[term].most_common(2) if term in _GENERIC_TERMS else []):
            is_tie = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
            return term if is_tie else ranked[0][0]
        if status in ("present", "unknown"):
            for generic_term, pattern in _GENERIC_TERMS.items():
                if pattern.search(term):
                    self._candidates[generic_term][term] += 1
        return term


def add_terms(documents: Document | Iterable[Document], terms: StrPath | TermTable | None = None) -> Iterator[Document]:
    """Set the `term` of every finding. Offsets and texts are unchanged.

    Args:
        documents: One document or several. They are not modified.
        terms: A `TermTable`, or the path of a CSV file that extends the built-in table.

    Returns:
        A copy of each document, in order. Any earlier terms are replaced.

    Raises:
        ClinrelError: If the file `terms` is malformed.

    Example:
        >>> finding = {"text": "不寐", "symptom": "不寐", "body": None, "status": "present"}
        >>> [document] = add_terms([{"id": "n1", "text": "不寐", "findings": [finding]}])
        >>> document["findings"][0]["term"]
        '失眠'
    """
    table = terms if isinstance(terms, TermTable) else load_term_table(terms)
    if isinstance(documents, Mapping):
        documents = [cast(Document, documents)]
    return (add_document_terms(document, table) for document in documents)


def add_document_terms(document: Document, table: TermTable | None = None) -> Document:
    """Return a copy of `document` whose findings have terms from `table`, by default the built-in one."""
    if not document.get("findings"):
        return document
    table, context = table or load_term_table(), TermContext()
    findings: list[Finding] = []
    for finding in document["findings"]:
        term = table.get_term(finding["symptom"], finding["body"])
        findings.append({**finding, "term": context.resolve_term(term, bool(finding["body"]), finding["status"])})
    return {**document, "findings": findings}


def load_term_table(path: StrPath | None = None) -> TermTable:
    """Return the table that `path` extends, or the shared built-in table."""
    return _load_built_in_table() if path is None else TermTable(path)


def is_tongue_or_pulse(term: str) -> bool:
    """Return whether `term` is a quality of the tongue or the pulse, which is a sign and not a complaint."""
    return bool(_TONGUE_OR_PULSE.match(term))


def normalize_text(text: str) -> str:
    """Return the table key of `text`: NFKC, case-folded, with single spaces, in Simplified characters."""
    return simplify_text(" ".join(unicodedata.normalize("NFKC", text).casefold().split()))


def simplify_text(text: str) -> str:
    """Return `text` in Simplified characters. OpenCC's table maps them one for one, so offsets are unchanged."""
    return _load_converter().convert(re.sub("[\0\ud800-\udfff]", "\ufffd", text))


def read_table_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the `columns` of each non-empty row of a user's CSV file."""
    try:
        reader, header = open_table(path, path.read_text("utf-8-sig"), columns)
        row_count = 0
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ClinrelError(f"{path}:{reader.line_num}: the row has more cells than the header")
            row = dict(zip(header, (_INVISIBLE.sub("", cell).strip() for cell in cells), strict=False))
            values = [row.get(name, "") for name in columns]
            if any(values) and [value.casefold() for value in values] != list(columns):
                row_count += 1
                yield reader.line_num, values
        if not row_count:
            raise ClinrelError(f"{path}: the table has no rows below its header")
    except (UnicodeDecodeError, csv.Error) as error:
        raise ClinrelError(f'{path}: not a CSV file in UTF-8 ({error}); save it as "CSV UTF-8"') from error


def split_variants(cell: str) -> list[str]:
    """Return the table keys in `cell`. Besides `|`, line breaks and Chinese list separators separate them."""
    return [key for variant in re.split("[|｜、；，\n]", cell) if (key := normalize_text(variant))]


def _read_variants(path: Path) -> dict[str, str]:
    """Return the mapping from the key of each variant and term in `path` to its term."""
    terms: dict[str, str] = {}
    for line_number, (term, variants) in read_table_rows(path, ["term", "variant"]):
        if not term:
            raise ClinrelError(f"{path}:{line_number}: the row has no term")
        for key in [normalize_text(term), *split_variants(variants)]:
            if normalize_text(terms.setdefault(key, term)) != normalize_text(term):
                raise ClinrelError(f"{path}:{line_number}: an earlier row maps {key} to {terms[key]}; keep one term")
    return terms


@cache
def _read_built_in_tables() -> list[dict[str, str]]:
    names = ("terms.csv", "term_bodies.csv", "term_symptoms.csv")
    return [_read_variants(Path(__file__).with_name(name)) for name in names]


@cache
def _load_built_in_table() -> TermTable:
    return TermTable()


@cache
def _load_converter() -> OpenCC:
    return OpenCC("t2s")
