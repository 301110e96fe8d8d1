"""Construction of patient timelines. Documents are grouped on disk, so memory holds one patient at a time."""

import logging
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple, cast

from clinrel.linking.terms import TermTable, add_document_terms, is_tongue_or_pulse, load_term_table
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import replace_surrogates
from clinrel.timelines.dates import DateColumn
from clinrel.timelines.efficacy import SeverityTable, estimate_efficacy
from clinrel.timelines.records import Timeline, Visit
from clinrel.timelines.symptoms import track_symptoms
from clinrel.timelines.visits import EXCLUDED_STATUSES, DocumentVisit, split_visits
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TimelineOptions:
    """How documents become timelines.

    Args:
        patient_column: The kept column that identifies the patient. Defaults to the document id.
        date_column: The kept column that holds the visit's date. By default, dates come from the text.
        terms: A CSV file (`term`, `variant`) that extends the built-in terms. It replaces any stored terms.
        efficacy: Whether to add symptom scores and the estimated efficacy grade.
        severities: A CSV file (`word`, `score`) that replaces the built-in scores of degree words.
        include_text: Whether each observation quotes its sentence, as `evidence`.

    Example:
        >>> TimelineOptions(patient_column="patient", efficacy=True).include_text
        True
    """

    patient_column: str | None = None
    date_column: str | None = None
    terms: StrPath | None = None
    efficacy: bool = False
    severities: StrPath | None = None
    include_text: bool = True


class _Row(NamedTuple):
    visits: list[DocumentVisit]
    day_first_date: datetime | None
    month_first_date: datetime | None


def build_timelines(
    documents: Document | Iterable[Document], options: TimelineOptions | None = None
) -> Iterator[Timeline]:
    """Group findings by patient and visit, and follow each symptom across the visits.

    Args:
        documents: Documents with findings, in any order. Each is one visit, or a record with visit markers.
        options: The patient and date columns, the tables, and whether to estimate efficacy.

    Yields:
        One timeline per patient, in order of first appearance, after all documents have been read.

    Raises:
        ClinrelError: If no document has findings, a column was not kept, a patient is empty, a date is invalid or
            ambiguous, or a table is malformed.

    Example:
        >>> import clinrel
        >>> document = clinrel.load_model("my-tcm-model").extract("初诊：头痛。二诊：诸症悉除。")
        >>> [timeline] = build_timelines([document])
        >>> [visit["offsets"] for visit in timeline["visits"]]
        [[[0, 6]], [[6, 14]]]
    """
    options = options or TimelineOptions()
    terms, severities = load_term_table(options.terms), SeverityTable(options.severities)
    if isinstance(documents, Mapping):
        documents = [cast(Document, documents)]
    # An empty name gives a private temporary database, which SQLite deletes.
    with closing(sqlite3.connect("")) as database:
        is_day_first = _store_rows(database, documents, options, terms)
        query = "SELECT name, data FROM patients JOIN rows ON patient = name ORDER BY patients.rowid, rows.rowid"
        for patient, group in groupby(database.execute(query), key=lambda item: item[0]):
            visits = _sort_visits([pickle.loads(data) for _, data in group], is_day_first)
            yield _make_timeline(patient, visits, severities, options.efficacy)


def _store_rows(
    database: sqlite3.Connection, documents: Iterable[Document], options: TimelineOptions, terms: TermTable
) -> bool:
    """Store the visits of each document, and return whether the date column has the day first."""
    database.executescript(
        "CREATE TABLE patients (name TEXT UNIQUE); CREATE TABLE rows (patient TEXT, data BLOB);"
        "CREATE INDEX rows_by_patient ON rows (patient);"
    )
    dates = DateColumn(options.date_column or "")
    counts: Counter[str] = Counter()
    for document in documents:
        patient, meta = _get_patient(document, options.patient_column), document.get("meta") or {}
        findings = document.get("findings") or []
        if options.terms is not None or not all(finding.get("term") for finding in findings):
            document = add_document_terms(document, terms)
        cell_dates = dates.parse_cell(meta.get(dates.name) if options.date_column else None, document["id"])
        row = _Row(split_visits(document, options.include_text, counts), *cell_dates)
        counts.update(
            with_findings=int("findings" in document),
            with_date_column=int(options.date_column in meta),
            undated=int(not any(cell_dates)),
            unknown=sum(finding["status"] == "unknown" for finding in findings),
        )
        database.execute("INSERT OR IGNORE INTO patients VALUES (?)", [patient])
        database.execute("INSERT INTO rows VALUES (?, ?)", [patient, pickle.dumps(row)])
    if not counts["with_findings"]:
        raise ClinrelError("no document has findings; run `clinrel extract` with a model that makes them, such as tcm")
    if options.date_column and not counts["with_date_column"]:
        raise _make_missing_column_error(options.date_column, "the documents have")
    is_day_first = dates.is_day_first()
    _log_counts(counts, options.date_column)
    return is_day_first


def _get_patient(document: Document, column: str | None) -> str:
    meta = document.get("meta") or {}
    if column is not None and column not in meta:
        raise _make_missing_column_error(column, f"document {document['id']} has")
    value = document["id"] if column is None else meta[column]
    if isinstance(value, float):  # pandas stores an integer column with missing values as floats
        value = None if value != value else int(value) if value.is_integer() else value
    if value is None or not str(value).strip():
        raise ClinrelError(f"document {document['id']}: the column {column} is empty, so its patient is unknown")
    return replace_surrogates(str(value).strip())


def _make_missing_column_error(column: str, subject: str) -> ClinrelError:
    return ClinrelError(f"{subject} no column {column}; run `clinrel extract` with --keep-column {column} to keep it")


def _log_counts(counts: Counter[str], date_column: str | None) -> None:
    if excluded := [f"{counts[name]:,} {name}" for name in (*EXCLUDED_STATUSES, "commentary") if counts[name]]:
        logger.info("Findings that are not about the patient's state at a visit were excluded: %s", ", ".join(excluded))
    if counts["unknown"]:
        logger.warning("%d findings have the status unknown, so they have no outcome", counts["unknown"])
    if date_column and counts["undated"]:
        logger.warning(
            "%s is empty in %d documents; each follows its patient's previous row", date_column, counts["undated"]
        )


def _sort_visits(rows: list[_Row], is_day_first: bool) -> list[DocumentVisit]:
    """Order rows by the date column. Without one, order visits by the dates in the text, if they all have one."""
    dates = [row.day_first_date if is_day_first else row.month_first_date for row in rows]
    if any(dates):
        keyed_rows, key = [], datetime.min
        for row, date in zip(rows, dates, strict=True):
            first = row.visits[0]
            if date and (len(row.visits) == 1 or not first.date):
                first.date = date.date().isoformat()
            key = date or (datetime.fromisoformat(first.date) if first.date else key)
            keyed_rows.append((key, row))
        return [visit for _, row in sorted(keyed_rows, key=lambda item: item[0]) for visit in row.visits]
    visits = [visit for row in rows for visit in row.visits]
    numbers = [visit.number for visit in visits]
    # Stated numbers come first, because a mistyped year would reorder the visits.
    if all(numbers) and len(set(numbers)) == len(numbers):
        return sorted(visits, key=lambda visit: visit.number or 0)
    return sorted(visits, key=lambda visit: visit.date or "") if all(visit.date for visit in visits) else visits


def _make_timeline(patient: str, visits: list[DocumentVisit], severities: SeverityTable, efficacy: bool) -> Timeline:
    timeline = Timeline(
        patient=patient,
        visits=[
            Visit(index=index, date=visit.date, document=visit.document, offsets=[[visit.start, visit.end]])
            for index, visit in enumerate(visits, 1)
        ],
        symptoms=track_symptoms(visits, severities),
    )
    if efficacy:
        timeline["efficacy"] = estimate_efficacy(timeline["symptoms"])
    for symptom in timeline["symptoms"]:
        if not efficacy or is_tongue_or_pulse(symptom["term"]):
            for state in symptom["states"]:
                state.pop("score", None)
    return timeline
