"""ClinicalTrials.gov's API v2 JSON, legacy XML and site CSV, as rows with the same names and values."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import accumulate
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from clinrel.datasets_scripts.formats.columns import Columns, Row, format_cell, normalize_column_name
from clinrel.datasets_scripts.formats.sources import ReadContext
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.modeling.documents import Document
from clinrel.modeling.sentences import PARAGRAPH_SEPARATOR, find_hard_line_breaks

logger = logging.getLogger(__name__)

TRIAL_ID = r"NCT\d{8}"
TRIAL_FIELDS = ("nct_id", "phases", "status", "start_date", "enrollment", "sponsor")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"  # `strptime` would depend on the locale


def _collapse_whitespace(value: str) -> str:
    return " ".join(value.split())


def _normalize_markdown(markdown: str) -> str:
    """Return one line for each paragraph or list item, without Markdown escapes."""
    lines = (re.sub(r"^[*+] ", "- ", _collapse_whitespace(line)) for line in markdown.splitlines())
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", "\n".join(filter(None, lines)))


def _unwrap_lines(block: str) -> str:
    return "\n".join(filter(None, map(_collapse_whitespace, re.split(r"\n\s*\n", block))))


def _normalize_enum(value: str) -> str:
    """Return the API's spelling: `Active, not recruiting` is ACTIVE_NOT_RECRUITING, and `Phase 2` is PHASE2."""
    code = re.sub(r"\W+", "_", re.sub(r" (?=\d)| \[.*", "", value.strip().upper()))
    return {"N_A": "NA", "NOT_APPLICABLE": "NA", "UNKNOWN_STATUS": "UNKNOWN"}.get(code, code)


def _normalize_date(value: str) -> str:
    match = re.fullmatch(r"([A-Z][a-z]{2})[a-z]* (?:(\d+), )?(\d{4})", value.strip())
    if not match or match[1] not in _MONTHS:
        return value.strip()
    return f"{match[3]}-{_MONTHS.index(match[1]) // 3 + 1:02}" + (f"-{match[2]:0>2}" if match[2] else "")


class _Field(NamedTuple):
    json_path: str  # below protocolSection
    xml_path: str
    site_column: str | None
    normalize: Callable[[str], str] = _collapse_whitespace
    is_list: bool = False

    def parse_values(self, values: Iterable[str]) -> str | list[str]:
        normalized = list(filter(None, map(self.normalize, values)))
        return normalized if self.is_list else "\n".join(normalized)


FIELDS = {
    "nct_id": _Field("identificationModule.nctId", "id_info/nct_id", "NCT Number"),
    "title": _Field("identificationModule.briefTitle", "brief_title", "Study Title"),
    "official_title": _Field("identificationModule.officialTitle", "official_title", None),
    "acronym": _Field("identificationModule.acronym", "acronym", "Acronym"),
    "brief_summary": _Field(
        "descriptionModule.briefSummary", "brief_summary/textblock", "Brief Summary", _normalize_markdown
    ),
    "detailed_description": _Field(
        "descriptionModule.detailedDescription", "detailed_description/textblock", None, _normalize_markdown
    ),
    "eligibility_criteria": _Field(
        "eligibilityModule.eligibilityCriteria", "eligibility/criteria/textblock", None, _normalize_markdown
    ),
    "conditions": _Field("conditionsModule.conditions", "condition", "Conditions", is_list=True),
    "keywords": _Field("conditionsModule.keywords", "keyword", None, is_list=True),
    "interventions": _Field(
        "armsInterventionsModule.interventions.name", "intervention/intervention_name", "Interventions", is_list=True
    ),
    "sponsor": _Field("sponsorCollaboratorsModule.leadSponsor.name", "sponsors/lead_sponsor/agency", "Sponsor"),
    "status": _Field("statusModule.overallStatus", "overall_status", "Study Status", _normalize_enum),
    "study_type": _Field("designModule.studyType", "study_type", "Study Type", _normalize_enum),
    "phases": _Field("designModule.phases", "phase", "Phases", _normalize_enum, is_list=True),
    "enrollment": _Field("designModule.enrollmentInfo.count", "enrollment", "Enrollment"),
    "sex": _Field("eligibilityModule.sex", "eligibility/gender", "Sex", _normalize_enum),
    "start_date": _Field("statusModule.startDateStruct.date", "start_date", "Start Date", _normalize_date),
    "completion_date": _Field(
        "statusModule.completionDateStruct.date", "completion_date", "Completion Date", _normalize_date
    ),
}
_ALIASES = {"summary": "brief_summary", "brieftitle": "title", "overallstatus": "status", "phase": "phases"} | {
    normalize_column_name(alias): name for name, field in FIELDS.items() for alias in (name, field.site_column or name)
}


def get_field_name(name: str) -> str:
    """Return the canonical name of a field, given its name in any of the formats."""
    return _ALIASES.get(normalize_column_name(name), name)


def apply_defaults(options: ReadOptions) -> ReadOptions:
    return replace(
        options,
        text_columns=tuple(map(get_field_name, options.text_columns)) or ("title", "brief_summary"),
        id_column=tuple(map(get_field_name, options.id_columns)) or "nct_id",
        keep_columns=tuple(map(get_field_name, options.keep_columns)),
    )


def build_document(columns: Columns, row: Row, default_id: str, counts: Counter[str]) -> Document:
    """Return a study's document, with `meta["trial"]`. No sentence spans two of its fields."""
    document = columns.build_document(row, default_id)
    text = document["text"]
    lengths = [len(value) + 1 for name in columns.text if (value := format_cell(row.get(name), name))]
    # A newline that could be a line wrap is replaced by a character of the same length, so offsets do not change.
    for end in set(accumulate(lengths[:-1])).difference(find_hard_line_breaks(text)):
        text = text[: end - 1] + PARAGRAPH_SEPARATOR + text[end:]
    year, enrollment = _parse_year(row.get("start_date", "")), _parse_count(row.get("enrollment", ""))
    for name, number in (("start_date", year), ("enrollment", enrollment)):
        if number is None and row.get(name):
            counts[f"studies whose {name} cannot be parsed, and is null in the trial's fields"] += 1
    trial = {
        "id": row.get("nct_id") or None,
        "phases": row.get("phases") or None,
        "status": row.get("status") or None,
        "start_year": year,
        "enrollment": enrollment,
        "sponsor": row.get("sponsor") or None,
    }
    return {**document, "text": text, "meta": document.get("meta", {}) | {"trial": trial}}


def _parse_year(value: str) -> int | None:
    if re.fullmatch(r"\d{5}", value):  # a spreadsheet's serial number
        return (_SPREADSHEET_EPOCH + timedelta(days=int(value))).year
    year = re.search(r"(?<!\d)(?:19|20|21)\d\d(?=\D|$|\d{4}$)", value)
    return int(year[0]) if year else None


def _parse_count(value: str) -> int | None:
    """Parse an integer as spreadsheets format it: 1200, 1,200, 1200.0 or 1.2E+03."""
    number = re.sub(r"[,.\s'’](?=\d{3}\b)", "", value).replace(",", ".")
    return round(float(number)) if re.fullmatch(r"\+?\d{1,12}(\.0+|(\.\d+)?[eE]\+?0?\d)?", number) else None


def is_site_table(names: Sequence[str]) -> bool:
    keys = set(map(normalize_column_name, names))
    return "nctnumber" in keys and bool(keys & {"studytitle", "briefsummary"}) and "text" not in keys


def parse_site_row(row: Row) -> Row:
    def split_cell(name: str, cell: str) -> list[str]:
        if name == "interventions":  # DRUG: Remdesivir|OTHER: Placebo
            return [re.sub(r"^[A-Z_]+: ", "", part) for part in cell.split("|")]
        if name == "phases":
            return re.split(r"(?i)\||/(?=phase)", cell)
        return cell.split("|") if FIELDS[name].is_list else [cell]

    return {
        name: FIELDS[name].parse_values(split_cell(name, cell)) if name in FIELDS else cell
        for name, cell in row.items()
    }


def parse_api_study(study: Row) -> Row:
    protocol = study["protocolSection"]
    return {
        name: field.parse_values(_iter_path(protocol, field.json_path.split("."))) for name, field in FIELDS.items()
    }


def _iter_path(value: Any, keys: list[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _iter_path(item, keys)
    elif keys and isinstance(value, dict):
        yield from _iter_path(value.get(keys[0]), keys[1:])
    elif not keys and value is not None:
        yield str(value)


def parse_xml_study(study: Element) -> Row:
    row = {}
    for name, field in FIELDS.items():
        values = [element.text or "" for element in study.iterfind(field.xml_path)]
        if name == "phases":
            values = [phase for value in values for phase in re.split("/(?=Phase)", value)]
        if field.normalize is _normalize_markdown:  # the legacy text is hard-wrapped, and is not Markdown
            field = field._replace(normalize=_unwrap_lines)
        row[name] = field.parse_values(values)
    return row


def report_missing_pages(context: ReadContext) -> None:
    """Warn if API pages were read without the last page of their download."""
    pages = context.page_tokens
    if pages and all(token for _, token in pages):
        # In natural order, page_10 follows page_9.
        location, token = max(reversed(pages), key=lambda page: (len(page[0]), page[0]))
        logger.warning(
            "%s is one page of several, and the last page is missing: its nextPageToken is %s. "
            "Request the next page with that pageToken",
            location,
            ascii(token)[:200],
        )
        context.report.counts["incomplete downloads, whose last page has a nextPageToken"] += 1
