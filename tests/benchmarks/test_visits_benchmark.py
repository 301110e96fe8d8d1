import runpy
from pathlib import Path

from annotated import make_visit_note

from clinrel import add_terms

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "visits.py"))


def test_counts_follow_the_matching_rule():
    [document] = add_terms(
        make_visit_note("<头疼>，咳嗽，无<发热>。二诊：<头痛 improved>减，<咳 improved>止，<口苦 worsened>。")
    )
    rows = [
        (1, 2, "头痛", 1, "present", None),
        (3, 5, "咳嗽", 1, "present", None),
        (7, 9, "发热", 1, "absent", None),
        (14, 15, "头痛", 2, "present", "improved"),
        (17, 18, "咳嗽", 2, "absent", "resolved"),
    ]
    mentions = [dict(zip(("start", "end", "term", "visit", "status", "change"), row, strict=True)) for row in rows]
    assert +BENCHMARK["count_record"]({"visit_starts": [0, 10], "mentions": mentions}, document) == {
        **{"records": 1, "correct_records": 1, "mentions": 5, "found": 4, "present": 2, "other": 2, "other_errors": 2},
        **{"gold_change": 2, "predicted_change": 3, "correct_change": 1},
        **{"gold_pair": 2, "predicted_pair": 1, "correct_pair": 1},
    }
