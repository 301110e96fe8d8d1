"""Timelines as JSONL, CSV or an offline HTML page."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, chain
from pathlib import Path
from typing import Any

from clinrel.linking.terms import is_tongue_or_pulse
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.parsing import replace_surrogates
from clinrel.outputs.pages import write_page
from clinrel.outputs.spreadsheet import open_csv_writer
from clinrel.timelines.efficacy import ESTIMATE_NOTE, GRADES
from clinrel.timelines.records import OUTCOMES, Timeline
from clinrel.utils.atomic import open_atomic
from clinrel.utils.paths import StrPath

FORMATS = ("jsonl", "csv", "html")
_CHUNK_SIZE = 100
_COLUMNS = (
    *("patient", "visit", "date", "document", "term", "status", "change", "severity", "inferred", "tongue_or_pulse"),
    "outcome",
)
_EFFICACY_COLUMNS = ("score", "estimated_reduction", "estimated_efficacy")


def write_timelines(
    timelines: Iterable[Timeline], output: StrPath, format: str | None = None, *, include_text: bool = True
) -> None:
    """Write timelines to one file, which is replaced atomically.

    Args:
        timelines: The result of `build_timelines`.
        output: The path of the file.
        format: "jsonl", "csv" or "html". By default it follows the suffix of `output`.
        include_text: Whether CSV and HTML quote each observation's sentence. JSONL never does.

    Raises:
        ClinrelError: If the format is unknown.

    Example:
        >>> write_timelines([{"patient": "p1", "visits": [], "symptoms": []}], "example.jsonl")
        >>> print(open("example.jsonl").read(), end="")
        {"patient": "p1", "visits": [], "symptoms": []}
    """
    format = select_format(output, format)
    if format == "jsonl" or not include_text:
        timelines = map(_remove_evidence, timelines)
    _WRITERS[format](iter(timelines), output, include_text)


def select_format(output: StrPath, format: str | None) -> str:
    """Return `format`, or the format that the suffix of `output` names."""
    suffix = Path(output).suffix.lower().lstrip(".")
    format = format or {"htm": "html", "ndjson": "jsonl"}.get(suffix, suffix)
    if format not in FORMATS:
        raise ClinrelError(f"{output}: the format is unknown; set `format` to one of {', '.join(FORMATS)}")
    return format


def _remove_evidence(timeline: Timeline) -> Timeline:
    symptoms = [symptom.copy() for symptom in timeline["symptoms"]]
    for symptom in symptoms:
        symptom["observations"] = [observation.copy() for observation in symptom["observations"]]
        for observation in symptom["observations"]:
            observation.pop("evidence", None)
            observation.pop("evidence_start", None)
    return {**timeline, "symptoms": symptoms}


def _write_jsonl(timelines: Iterator[Timeline], output: StrPath, include_text: bool) -> None:
    with open_atomic(output) as file:
        file.writelines(replace_surrogates(json.dumps(item, ensure_ascii=False)) + "\n" for item in timelines)


def _write_csv(timelines: Iterator[Timeline], output: StrPath, include_text: bool) -> None:
    first = next(timelines, None)
    columns = [*_COLUMNS, *(_EFFICACY_COLUMNS if first and "efficacy" in first else ()), *["evidence"] * include_text]
    with open_csv_writer(output) as writer:
        writer.writerow(columns)
        for row in chain.from_iterable(map(_iter_rows, chain([first] if first else [], timelines))):
            # SPSS reads a line break in a quoted cell as the end of a case.
            writer.writerow(" ".join(x.split()) if isinstance(x := row.get(name), str) else x for name in columns)


def _iter_rows(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Yield a row per visit and recorded symptom. A visit without symptoms has one row, so that it is still counted."""
    rows: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for symptom in timeline["symptoms"]:
        observations = defaultdict(list)
        for observation in symptom["observations"]:
            observations[observation["visit"]].append(observation)
        for state in symptom["states"]:
            group = observations[state["visit"]]
            fields = {
                "term": symptom["term"],
                "outcome": symptom["outcome"],
                "severity": "; ".join(state["severity"]),
                "inferred": int(any(item.get("inferred") for item in group)),
                "tongue_or_pulse": int(is_tongue_or_pulse(symptom["term"])),
                "evidence": " ".join(dict.fromkeys(item.get("evidence", "") for item in group)),
            }
            rows[state["visit"]].append({**state, **fields})
    patient: dict[str, Any] = {"patient": timeline["patient"]}
    if efficacy := timeline.get("efficacy"):
        patient |= {"estimated_reduction": efficacy["reduction"], "estimated_efficacy": efficacy["grade"]}
    for visit in timeline["visits"]:
        for row in rows[visit["index"]] or [{}]:
            yield {**patient, **visit, "visit": visit["index"], **row}


class _Cohort:
    """The context of `timelines.jinja`. `get_summary` is valid only after `iter_chunks` is exhausted."""

    def __init__(self, timelines: Iterator[Timeline]) -> None:
        self._timelines = timelines
        self._totals: Counter[str] = Counter()
        self._grades: Counter[str | None] = Counter()
        self._term_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def iter_chunks(self) -> Iterator[tuple[dict[str, Any], ...]]:
        return batched(map(self._count_timeline, self._timelines), _CHUNK_SIZE, strict=False)

    def get_summary(self) -> dict[str, Any]:
        terms = sorted(self._term_counts.items(), key=lambda item: -item[1]["patients"])
        return {
            "patientCount": self._totals["patients"],
            "visitCount": self._totals["visits"],
            "chunkSize": _CHUNK_SIZE,
            "outcomes": OUTCOMES,
            "terms": [{"term": term, "isSign": is_tongue_or_pulse(term), **counts} for term, counts in terms],
            "grades": [[grade, self._grades[grade]] for grade in (*GRADES, None)] if self._grades else [],
            "estimateNote": ESTIMATE_NOTE,
        }

    def _count_timeline(self, timeline: Timeline) -> dict[str, Any]:
        self._totals.update(patients=1, visits=len(timeline["visits"]))
        if "efficacy" in timeline:
            self._grades[timeline["efficacy"]["grade"]] += 1
        for symptom in timeline["symptoms"]:
            if any(state["status"] == "present" for state in symptom["states"]):
                self._term_counts[symptom["term"]].update(filter(None, ["patients", symptom["outcome"]]))
        signs = [symptom["term"] for symptom in timeline["symptoms"] if is_tongue_or_pulse(symptom["term"])]
        return {**timeline, "signs": signs}


def _write_html(timelines: Iterator[Timeline], output: StrPath, include_text: bool) -> None:
    write_page(output, "clinrel.timelines", "timelines", cohort=_Cohort(timelines), include_text=include_text)


_WRITERS: dict[str, Callable[[Iterator[Timeline], StrPath, bool], None]] = {
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "html": _write_html,
}
