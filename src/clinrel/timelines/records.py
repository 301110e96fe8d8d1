"""The types of a timeline. Offsets are code point indices into the text of the visit's document."""

from typing import NotRequired, TypedDict

NOT_RECORDED = "not recorded"
OUTCOMES = ("resolved", "improved", "unchanged", "worsened", NOT_RECORDED)


class Visit(TypedDict):
    index: int  # from 1
    date: str | None  # ISO 8601
    document: str
    offsets: list[list[int]]


class Observation(TypedDict):
    """One mention of a symptom."""

    visit: int
    status: str
    change: str | None
    severity: list[str]
    offsets: list[list[int]]
    inferred: NotRequired[bool]  # true if `offsets` locate a statement about all symptoms
    evidence: NotRequired[str]  # the sentence
    evidence_start: NotRequired[int]


class State(TypedDict):
    """The summary of a symptom's observations in one visit."""

    visit: int
    status: str
    change: str | None
    severity: list[str]
    score: NotRequired[int]  # 0 to 3, with `efficacy`


class Symptom(TypedDict):
    term: str
    observations: list[Observation]
    states: list[State]
    outcome: str | None  # one of `OUTCOMES`; None unless the symptom is present at the first visit


class Efficacy(TypedDict):
    grade: str | None  # None if under half of the first-visit symptoms were followed up
    reduction: float | None  # the fall in the total score, as a fraction
    first_score: int
    last_score: int
    symptom_count: int
    followed_up_count: int
    note: str


class Timeline(TypedDict):
    patient: str
    visits: list[Visit]
    symptoms: list[Symptom]
    efficacy: NotRequired[Efficacy]
