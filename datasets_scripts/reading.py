"""Reader options and the read report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from clinrel.modeling.documents import ClinrelError


@dataclass(frozen=True)
class ReadOptions:
    """Options of `read_documents`.

    Args:
        encoding: The encoding of text, Brat, CSV, JSON and PubTator files, and of the names in a zip.
        text_columns: The columns or fields that hold the text, joined with newlines. By default it is inferred.
        id_column: The column that holds the id. The values of several are joined with `_`.
        keep_columns: The columns to copy into each document's `meta`.
        labels: If false, labels are not parsed, so an invalid label cannot stop an extraction.

    Example:
        >>> ReadOptions(text_columns=("history",), id_column=("patient", "visit")).id_columns
        ('patient', 'visit')
    """

    encoding: str = "utf-8"
    text_columns: tuple[str, ...] = ()
    id_column: str | tuple[str, ...] | None = None
    keep_columns: tuple[str, ...] = ()
    labels: bool = True

    def __post_init__(self) -> None:
        for name in ("text_columns", "keep_columns"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        names = self.id_columns
        object.__setattr__(self, "id_column", names[0] if len(names) == 1 else names or None)

    @property
    def id_columns(self) -> tuple[str, ...]:
        """`id_column` as a tuple."""
        return tuple(filter(None, [self.id_column] if isinstance(self.id_column, str) else self.id_column or ()))


DEFAULT_READ_OPTIONS = ReadOptions()


class ValidationIssue(NamedTuple):
    """An invalid file, record or annotation that the reader skipped.

    Args:
        path: The file.
        line: The line or row number, if the issue has one.
        message: The cause and the remedy. It never quotes a document's text.
        whole_document: False if only an annotation was skipped.

    Example:
        >>> str(ValidationIssue("n1.ann", 3, "a span must end after it starts"))
        'n1.ann:3: a span must end after it starts'
    """

    path: str
    line: int | None
    message: str
    whole_document: bool = True

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f':{self.line}'}: {self.message}"


@dataclass
class ReadReport:
    """Collects validation issues and counts while documents are read.

    Args:
        strict: If true, the first issue raises `ClinrelError`. Otherwise the reader records it and continues.
        issues: The validation issues so far.
        counts: Valid input that documents do not represent, such as Brat events, by description.
        unconfirmed_empty_count: Documents whose format does not distinguish "no entities" from "not labelled yet".

    Example:
        >>> from clinrel import read_documents
        >>> report = ReadReport(strict=False)
        >>> documents = list(read_documents("my-corpus", report=report))
        >>> report.issues
        []
    """

    strict: bool = True
    issues: list[ValidationIssue] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    unconfirmed_empty_count: int = 0

    def add(self, issue: ValidationIssue) -> None:
        """Record `issue`, or raise `ClinrelError` if the report is strict."""
        if self.strict:
            raise ClinrelError(str(issue))
        self.issues.append(issue)
