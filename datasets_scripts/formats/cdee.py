"""CHIP-CDEE in the TCM schema. Its events are strings without offsets, so they are aligned with the text."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

from clinrel.modeling.documents import Document, Entity, Relation, Span, make_entity

SYMPTOM, SITE, MODIFIER = "症状", "部位", "程度"
LOCATED_AT, DESCRIBES = "位于", "描述"
TENDENCIES = {"否定": "Negated", "不确定": "Uncertain"}
_PAIN = "疼痛"
_CLAUSE = re.compile(r"[^，,；;。]*[，,；;。]+|.+", re.DOTALL)
_NEGATION = re.compile(r"(?:无(?!明显诱因|诱因)|未|否认|不伴)[^，,；;。]*$")
# CDEE keeps the site in a core whose remainder is no word on its own (胸闷, 胃炎, 肺气肿), but not in 肺癌 or 腹痛.
_BOUND_TO_SITE = re.compile(r"[^癌瘤痛疼]|抑制|反应|疾病|气肿|功能.*")


class _Event(NamedTuple):
    core: str
    tendency: str
    sites: frozenset[str]
    modifiers: frozenset[str]


class _Alignment(NamedTuple):
    event: _Event
    core: Span | None
    sites: list[Span]
    modifiers: list[Span]
    is_complete: bool

    @property
    def spans(self) -> list[Span]:
        return [self.core, *self.sites, *self.modifiers] if self.core else []


def align_cdee(document: Document, *, for_training: bool) -> tuple[Document, int]:
    """Return `document` with the events of `meta["events"]` as labels, and the number of fully aligned events.

    For training, the clauses of the other events are removed, so that they are not negative examples.
    Otherwise the text is unchanged, and the aligned parts of every event are labelled.
    """
    text = document["text"]
    alignments: list[_Alignment] = []
    for event in _list_gold_events(document):
        alignments.append(
            _align_event(
                event, text, {alignment.core: alignment.event.tendency for alignment in alignments if alignment.core}
            )
        )
    aligned = sum(alignment.is_complete for alignment in alignments)
    if for_training:
        text, alignments = _remove_unaligned_clauses(text, alignments)
    entities: dict[tuple[str, Span], Entity] = {}
    relations: list[Relation] = []

    def get_entity(entity_type: str, span: Span) -> Entity:
        return entities.setdefault((entity_type, span), make_entity(f"T{len(entities) + 1}", entity_type, [span], text))

    for event, core, sites, modifiers, _ in alignments:
        if core is None:
            continue
        symptom = get_entity(SYMPTOM, core)
        if event.tendency in TENDENCIES:
            symptom["attributes"] = [{"name": TENDENCIES[event.tendency], "value": "true"}]
        links: list[Relation] = [
            {"type": LOCATED_AT, "head": symptom["id"], "tail": get_entity(SITE, span)["id"]} for span in sites
        ]
        links += [{"type": DESCRIBES, "head": get_entity(MODIFIER, s)["id"], "tail": symptom["id"]} for s in modifiers]
        relations += [link for link in links if link not in relations]
    return {**document, "text": text, "entities": [*entities.values()], "relations": relations}, aligned


def score_cdee_events(gold: Iterable[Document], predicted: Iterable[Document]) -> dict[str, float]:
    """Score predictions against all CHIP-CDEE events, aligned or not.

    An event is correct if its core, its tendency, and its sets of sites and modifiers match as strings.

    Args:
        gold: Documents from `load_public("cdee", ...)`, with their events in `meta["events"]`.
        predicted: Predictions for the same document ids.

    Returns:
        "precision", "recall" and "f1", in percent.

    Example:
        >>> score_cdee_events([], [])
        {'precision': 0.0, 'recall': 0.0, 'f1': 0.0}
    """
    expected = {(document["id"], event) for document in gold for event in _list_gold_events(document)}
    actual = {(document["id"], event) for document in predicted for event in _list_predicted_events(document)}
    correct_count = len(expected & actual)
    return {
        "precision": 100 * correct_count / max(len(actual), 1),
        "recall": 100 * correct_count / max(len(expected), 1),
        "f1": 200 * correct_count / max(len(actual) + len(expected), 1),
    }


def _normalize_event(core: str, tendency: str, sites: Iterable[str], modifiers: Iterable[str]) -> _Event:
    # The corpus's strings have extra spaces, and differ from its texts in case.
    site_set, modifier_set = (frozenset(w.strip().lower() for w in words) - {""} for words in (sites, modifiers))
    return _Event(core.strip().lower(), tendency.strip(), site_set, modifier_set)


def _list_gold_events(document: Document) -> list[_Event]:
    events: list[dict[str, Any]] = document["meta"]["events"]
    return [_normalize_event(e["core_name"], e["tendency"], e["anatomy_list"], e["character"]) for e in events]


def _list_predicted_events(document: Document) -> list[_Event]:
    entities = {entity["id"]: entity for entity in document.get("entities", [])}
    relations = document.get("relations", [])
    events = []
    for key, symptom in entities.items():
        if symptom["type"] != SYMPTOM:
            continue
        sites = [entities[r["tail"]] for r in relations if r["type"] == LOCATED_AT and r["head"] == key]
        modifiers = [entities[r["head"]]["text"] for r in relations if r["type"] == DESCRIBES and r["tail"] == key]
        core = _PAIN if symptom["text"] in _PAIN else symptom["text"]
        if _BOUND_TO_SITE.fullmatch(core):
            core = next((s["text"] for s in sites if s["offsets"][-1][1] == symptom["offsets"][0][0]), "") + core
        names = {attribute["name"] for attribute in symptom["attributes"]}
        tendency = next((tendency for tendency, name in TENDENCIES.items() if name in names), "")
        events.append(_normalize_event(core, tendency, (site["text"] for site in sites), modifiers))
    return events


def _find_occurrences(words: str, text: str) -> list[Span]:
    pattern = f"{_PAIN}|痛|疼" if words == _PAIN else re.escape(words)
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)] if words else []


def _align_event(event: _Event, text: str, used_cores: dict[Span, str]) -> _Alignment:
    """Select the occurrence of the core nearest to its sites and modifiers, and the nearest occurrence of each."""
    own_site = max((site for site in event.sites if event.core.startswith(site) and site != event.core), default="")
    cores = [(start + len(own_site), end) for start, end in _find_occurrences(event.core, text)]
    cores = cores or _find_occurrences(event.core[len(own_site) :], text)
    cores = [core for core in cores if used_cores.get(core, event.tendency) == event.tendency]
    sites, modifiers = ([_find_occurrences(w, text) for w in sorted(words)] for words in (event.sites, event.modifiers))
    if not cores:
        return _Alignment(event, None, [], [], is_complete=False)

    def compute_cost(core: Span) -> tuple[int, bool, bool]:
        distance = sum(min(_compute_distance(core, span) for span in spans) for spans in sites + modifiers if spans)
        return distance, bool(_NEGATION.search(text[: core[0]])) != (event.tendency == "否定"), core in used_cores

    core = min(cores, key=compute_cost)
    nearest = [
        [min(spans, key=lambda s: _compute_distance(core, s)) for spans in parts if spans]
        for parts in (sites, modifiers)
    ]
    return _Alignment(event, core, nearest[0], nearest[1], is_complete=all(sites + modifiers))


def _compute_distance(a: Span, b: Span) -> int:
    return abs(max(a[0], b[0]) - min(a[1], b[1]))  # an overlap is penalized too


def _remove_unaligned_clauses(text: str, alignments: list[_Alignment]) -> tuple[str, list[_Alignment]]:
    clauses = _CLAUSE.findall(text)
    starts = [match.start() for match in _CLAUSE.finditer(text)]

    def find_clauses(alignment: _Alignment) -> set[int]:
        if alignment.core:
            return {bisect_right(starts, offset) - 1 for span in alignment.spans for offset in range(*span)}
        # The core was reworded (寒颤 for 寒战): it is in the clause that has the most of the event's characters.
        characters = set("".join([alignment.event.core, *alignment.event.sites, *alignment.event.modifiers]))
        overlaps = [len(characters.intersection(clause.lower())) for clause in clauses]
        return {index for index, overlap in enumerate(overlaps) if overlap == max(overlaps)}

    removed: set[int] = set()
    # An aligned event that loses one clause loses its others too.
    while dropped := [
        alignment for alignment in alignments if not alignment.is_complete or find_clauses(alignment) & removed
    ]:
        removed.update(*map(find_clauses, dropped))
        alignments = [alignment for alignment in alignments if alignment not in dropped]
    remaining_text, shifts = "", []
    for index, clause in enumerate(clauses):
        shifts.append(len(remaining_text) - starts[index])
        if index not in removed:
            remaining_text += clause
        elif remaining_text and clause.endswith(
            "。"
        ):  # the sentence still ends here, and so does the scope of a negation
            remaining_text = remaining_text[:-1] + "。"

    def shift_span(span: Span) -> Span:
        shift = shifts[bisect_right(starts, span[0]) - 1]
        return span[0] + shift, span[1] + shift

    return remaining_text, [
        _Alignment(
            alignment.event,
            shift_span(alignment.core),
            [*map(shift_span, alignment.sites)],
            [*map(shift_span, alignment.modifiers)],
            True,
        )
        for alignment in alignments
        if alignment.core
    ]
