"""Splitting of one document into visits, each with its mentions of symptoms."""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

from clinrel.linking.terms import simplify_text
from clinrel.modeling.documents import Document, Entity, get_extent, make_entity
from clinrel.modeling.sections import Sections, is_commentary
from clinrel.modeling.sentences import find_sentence_index, split_sentences
from clinrel.modeling.visits import VisitMarker, find_visit_markers
from clinrel.outputs.evidence import quote_evidence
from clinrel.timelines.records import Observation
from clinrel.timelines.statements import find_statements

EXCLUDED_STATUSES = ("historical", "hypothetical", "family")
_MAX_HEADER_LENGTH = 60
# In 明显减轻, 明显 grades the change and not the symptom.
_CHANGE_WORD = re.compile(r"[有见得地]?所?(?:[减缓增消退]|好转|改善|加[重剧]|轻减|下降)")


@dataclass
class Mention:
    """A finding, or a statement about all symptoms, which has no `term`."""

    observation: Observation
    sentence_index: int
    term: str = ""
    body: str | None = None
    degrees: list[str] = field(default_factory=list)  # the severity words that grade the symptom itself
    is_about_remaining: bool = False
    is_recurrence: bool = False


@dataclass
class DocumentVisit:
    document: str
    start: int
    end: int
    date: str | None
    number: int | None  # as stated: 2 for 二诊
    mentions: list[Mention] = field(default_factory=list)
    statements: list[Mention] = field(default_factory=list)


def split_visits(document: Document, include_text: bool, counts: Counter[str]) -> list[DocumentVisit]:
    """Return the visits of `document`, whose findings have terms. `counts` receives the excluded findings by cause."""
    text, findings = document["text"], document.get("findings") or []
    entities = {entity["id"]: entity for entity in document.get("entities") or []}
    first_offset = min((get_extent(entities[finding["entities"][0]])[0] for finding in findings), default=len(text))
    markers = _add_first_marker(find_visit_markers(text), first_offset)
    starts = [0, *(marker.start for marker in markers[1:])]
    visits = [
        DocumentVisit(document["id"], start, end, marker.date.isoformat() if marker.date else None, marker.number)
        for marker, start, end in zip(markers, starts, [*starts[1:], len(text)], strict=True)
    ]
    sentences, get_sections = split_sentences(text), cache(lambda: Sections(text))

    def make_mention(sources: list[Entity], status: str, change: str | None, severity: list[str]) -> Mention:
        offsets = sources[0]["offsets"]
        observation = Observation(visit=0, status=status, change=change, severity=severity, offsets=offsets)
        if include_text:
            observation["evidence_start"], observation["evidence"] = quote_evidence(text, sentences, *sources)
        return Mention(observation, find_sentence_index(sentences, offsets[0][0]))

    for finding in sorted(findings, key=lambda finding: get_extent(entities[finding["entities"][0]])):
        sources = [entities[entity_id] for entity_id in finding["entities"]]
        status = finding["status"]
        if "change" not in finding and status in ("present", "unknown"):  # predicted before sections set a status
            status = get_sections().get_status(get_extent(sources[0])[0]) or status
        if status in EXCLUDED_STATUSES:
            counts[status] += 1
        elif is_commentary(finding["section"]) and not finding.get("change"):
            counts["commentary"] += 1  # it restates the first visit after the last one
        else:
            mention = make_mention(sources, status, finding.get("change"), finding["severity"])
            mention.term, mention.body = finding.get("term") or finding["text"], finding["body"]
            mention.degrees = _list_degrees(text, finding["severity"], sources, bool(finding.get("change")))
            visits[bisect_right(starts, get_extent(sources[0])[0]) - 1].mentions.append(mention)
    for start, end, change, is_about_remaining, is_recurrence in find_statements(text):
        sections = get_sections()
        # A result is often told at the end of a prescription, so a treatment section does not exclude it.
        if sections.get_status(start) in (None, "hypothetical") and not is_commentary(sections.get_heading(start)):
            status = "absent" if change == "resolved" else "present"
            mention = make_mention([make_entity("", "", [(start, end)], text)], status, change, [])
            mention.observation["inferred"], mention.is_about_remaining = True, is_about_remaining
            mention.is_recurrence = is_recurrence
            visits[bisect_right(starts, start) - 1].statements.append(mention)
    return visits


def _add_first_marker(markers: list[VisitMarker], first_finding_offset: int) -> list[VisitMarker]:
    """Prepend a marker if the text before the first one is a visit of its own, and not only a header."""
    if markers:
        first = markers[0]
        is_header = first_finding_offset >= first.start and (first.start <= _MAX_HEADER_LENGTH or first.is_date_only)
        if first.number == 1 or is_header:
            return markers
    return [VisitMarker(0, 0), *markers]


def _list_degrees(text: str, severity: list[str], sources: list[Entity], has_change: bool) -> list[str]:
    ends = {entity["text"]: get_extent(entity)[1] for entity in sources}
    return [
        word
        for word in severity
        if not (has_change and word in ends and _CHANGE_WORD.match(simplify_text(text[ends[word] : ends[word] + 4])))
    ]
