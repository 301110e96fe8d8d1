"""The course of each symptom across one patient's visits, and its outcome."""

import re
from collections import defaultdict
from collections.abc import Sequence

from clinrel.linking.terms import TermContext, is_tongue_or_pulse
from clinrel.timelines.efficacy import DEFAULT_SCORE, SeverityTable
from clinrel.timelines.records import NOT_RECORDED, State, Symptom
from clinrel.timelines.visits import DocumentVisit, Mention


def track_symptoms(visits: Sequence[DocumentVisit], severities: SeverityTable) -> list[Symptom]:
    """Return the symptoms of `visits`, which are in order. Each state has a score if it is present or absent."""
    symptoms: dict[str, Symptom] = {}
    context = TermContext()
    scores: dict[str, int] = {}  # the latest score of each term
    present_terms: dict[str, None] = {}
    ever_present_terms: dict[str, None] = {}
    for index, visit in enumerate(visits, 1):
        mentions: defaultdict[str, list[Mention]] = defaultdict(list)
        for mention in visit.mentions:
            term = context.resolve_term(mention.term, bool(mention.body), mention.observation["status"])
            mentions[term].append(mention)
        if index > 1 and visit.statements:
            terms = ever_present_terms if visit.statements[-1].is_recurrence else present_terms
            _apply_statements(visit.statements, mentions, [*terms, *mentions])
        for term, group in mentions.items():
            symptom = symptoms.setdefault(term, Symptom(term=term, observations=[], states=[], outcome=None))
            symptom["observations"] += [{**mention.observation, "visit": index} for mention in group]
            state, degrees = _summarize_mentions(group, index)
            symptom["states"].append(state)
            if state["status"] not in ("present", "absent"):
                continue
            degree_score = severities.get_score(degrees)
            state["score"] = _compute_score(state, degree_score, scores.get(term))
            if index == 1:
                symptom["outcome"] = NOT_RECORDED if state["status"] == "present" else None
            elif outcome := symptom["outcome"]:
                symptom["outcome"] = _get_outcome(state, degree_score, scores[term], outcome)
            scores[term] = state["score"]
            if state["score"]:
                present_terms[term] = ever_present_terms[term] = None
            else:
                present_terms.pop(term, None)
    return list(symptoms.values())


def _apply_statements(statements: list[Mention], mentions: defaultdict[str, list[Mention]], terms: list[str]) -> None:
    """Add the visit's last applicable statement to the mentions of each of `terms` that it is about."""
    final = next((item for item in reversed(statements) if not item.is_about_remaining), None)
    for term in dict.fromkeys(terms):
        if is_tongue_or_pulse(term):
            continue
        if term not in mentions:
            mentions[term].append(statements[-1])
        elif final and final.observation["change"] == "resolved":
            # 头痛减轻。继服十剂，诸症悉除 supersedes the mention. 诸症悉除，唯头痛 does not.
            last = mentions[term][-1]
            if last.observation["status"] == "present" and last.sentence_index < final.sentence_index:
                mentions[term].append(final)


def _summarize_mentions(mentions: list[Mention], visit_index: int) -> tuple[State, list[str]]:
    """Return the state and its degree words. Presence wins, unless a later mention resolves it on the same side."""
    present: defaultdict[str, list[Mention]] = defaultdict(list)
    for mention in mentions:
        side = "".join(re.findall("[左右上下]|left|right", mention.body or ""))
        if mention.observation["status"] == "present":
            present[side].append(mention)
        elif mention.observation["change"] == "resolved":
            for key in [side, ""] if side else list(present):
                present.pop(key, None)
    selected = [mention for group in present.values() for mention in group]
    selected = selected or [item for item in mentions if item.observation["status"] == "absent"] or mentions
    observations = sorted((mention.observation for mention in selected), key=lambda item: item["offsets"])
    state = State(
        visit=visit_index,
        status=observations[-1]["status"],
        change=next((item["change"] for item in reversed(observations) if item["change"]), None),
        severity=list(dict.fromkeys(word for item in observations for word in item["severity"])),
    )
    return state, [word for mention in selected for word in mention.degrees]


def _compute_score(state: State, degree_score: int | None, previous_score: int | None) -> int:
    if state["status"] == "absent":
        return 0
    if degree_score or not state["change"]:
        return degree_score or DEFAULT_SCORE
    step = {"improved": -1, "worsened": 1}.get(state["change"], 0)
    return min(max((DEFAULT_SCORE if previous_score is None else previous_score) + step, 1), 3)


def _get_outcome(state: State, degree_score: int | None, previous_score: int, previous_outcome: str) -> str:
    """Return the outcome after a later visit. A mention with no change and no new degree keeps the earlier outcome."""
    if state["status"] == "absent":
        return "resolved"
    if state["change"]:
        return state["change"]
    if previous_score == 0:
        return "worsened"
    if degree_score and degree_score != previous_score:
        return "improved" if degree_score < previous_score else "worsened"
    return "unchanged" if previous_outcome == NOT_RECORDED else previous_outcome
