"""The customary four-grade efficacy scale, estimated from the fall in the total symptom score."""

import re
from collections.abc import Iterable
from pathlib import Path

from clinrel.linking.terms import is_tongue_or_pulse, normalize_text, read_table_rows, split_variants
from clinrel.modeling.documents import ClinrelError
from clinrel.timelines.records import NOT_RECORDED, Efficacy, Symptom
from clinrel.utils.paths import StrPath

DEFAULT_SCORE = 2
GRADES = {"临床痊愈": 95, "显效": 70, "有效": 30, "无效": None}  # the minimum reduction, in percent
ESTIMATE_NOTE = "an estimate from the notes, not a clinical assessment"


class SeverityTable:
    """The score of each degree word, from the CSV file `path` (columns `word` and `score`) or the built-in one."""

    def __init__(self, path: StrPath | None = None) -> None:
        path = Path(__file__).with_name("severities.csv") if path is None else Path(path)
        self._scores: dict[str, int] = {}
        for line_number, (words, cell) in read_table_rows(path, ["word", "score"]):
            score = re.sub(r"[.,]0+$", "", normalize_text(cell))
            if not words or score not in ("1", "2", "3"):
                raise ClinrelError(f"{path}:{line_number}: a row needs a word and a score of 1, 2 or 3")
            for word in split_variants(words):
                if self._scores.setdefault(word, int(score)) != int(score):
                    raise ClinrelError(f"{path}:{line_number}: an earlier row gives {word} another score; remove one")

    def get_score(self, words: Iterable[str]) -> int | None:
        """Return the highest score of `words`, or None if the table has none of them."""
        return max(filter(None, (self._scores.get(normalize_text(word)) for word in words)), default=None)


def estimate_efficacy(symptoms: Iterable[Symptom]) -> Efficacy:
    """Compare the first and the last scores of the first-visit symptoms that were followed up."""
    baseline = [symptom for symptom in symptoms if symptom["outcome"] and not is_tongue_or_pulse(symptom["term"])]
    courses = [
        [state["score"] for state in symptom["states"] if "score" in state]
        for symptom in baseline
        if symptom["outcome"] != NOT_RECORDED
    ]
    first, last = sum(scores[0] for scores in courses), sum(scores[-1] for scores in courses)
    is_graded = bool(courses) and 2 * len(courses) >= len(baseline)
    grade = next(name for name, percent in GRADES.items() if percent is None or 100 * (first - last) >= percent * first)
    return Efficacy(
        grade=grade if is_graded else None,
        reduction=round((first - last) / first, 4) if is_graded else None,
        first_score=first,
        last_score=last,
        symptom_count=len(baseline),
        followed_up_count=len(courses),
        note=ESTIMATE_NOTE,
    )
