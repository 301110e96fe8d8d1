"""Status, change, visit and same-symptom measures of a TCM model.

python benchmarks/visits.py MODEL FILE...

Each line of a FILE is a record: {"id", "text", "visit_starts": [OFFSET...], "mentions": [{"start", "end", "term",
"visit", "status", "change"}...]}. A mention spans the symptom without its body area; tongue and pulse are not labelled.

A gold mention is found if a predicted symptom overlaps it, and is matched to the one with the highest intersection over
union. The two status errors are fractions of the found mentions. A change is correct if a mention and its match have
the same one: a missed mention lowers recall, and an unmatched prediction (except of tongue or pulse) lowers precision.
A gold pair is two mentions in different visits with the same term. A predicted pair is two mentions in different gold
visits whose matches share a term; a pair with a missed mention lowers recall.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from clinrel.linking.terms import is_tongue_or_pulse
from clinrel.modeling.documents import Document, get_extent
from clinrel.timelines.building import build_timelines
from clinrel.utils.text_tables import format_table


@dataclass(eq=False)
class Prediction:
    start: int
    end: int
    status: str
    change: str | None
    terms: set[str] = field(default_factory=set)


def list_predictions(document: Document) -> list[Prediction]:
    """Return one prediction per symptom entity, with the terms of all its findings."""
    entities = {entity["id"]: entity for entity in document["entities"]}
    predictions: dict[str, Prediction] = {}
    for finding in document["findings"]:
        entity_id = finding["entities"][0]
        prediction = Prediction(*get_extent(entities[entity_id]), finding["status"], finding.get("change"))
        predictions.setdefault(entity_id, prediction).terms.add(finding.get("term") or finding["text"])
    return list(predictions.values())


def match_mention(mention: dict[str, Any], predictions: list[Prediction]) -> Prediction | None:
    def compute_overlap(prediction: Prediction) -> float:
        starts, ends = (mention["start"], prediction.start), (mention["end"], prediction.end)
        return (min(ends) - max(starts)) / (max(ends) - min(starts))

    return max((item for item in predictions if compute_overlap(item) > 0), key=compute_overlap, default=None)


def count_record(record: dict[str, Any], document: Document) -> Counter[str]:
    predictions = list_predictions(document)
    matches = [(mention, match_mention(mention, predictions)) for mention in record["mentions"]]
    [timeline] = build_timelines([document])
    counts = Counter(records=1, correct_records=int(len(timeline["visits"]) == len(record["visit_starts"])))
    for mention, match in matches:
        counts.update(mentions=1, gold_change=int(bool(mention["change"])))
        if match:
            group = "present" if mention["status"] == "present" else "other"
            counts.update(["found", group])
            counts[f"{group}_errors"] += (match.status == "present") != (group == "present")
            counts["predicted_change"] += bool(match.change)
            counts["correct_change"] += bool(match.change) and match.change == mention["change"]
    unmatched = set(predictions) - {match for _, match in matches}
    counts["predicted_change"] += sum(bool(x.change) and not any(map(is_tongue_or_pulse, x.terms)) for x in unmatched)
    for (first, first_match), (second, second_match) in combinations(matches, 2):
        if first["visit"] != second["visit"]:
            is_gold = first["term"] == second["term"]
            is_predicted = bool(first_match and second_match and first_match.terms & second_match.terms)
            counts.update(
                gold_pair=int(is_gold), predicted_pair=int(is_predicted), correct_pair=int(is_gold and is_predicted)
            )
    return counts


def format_measures(counts: Counter[str]) -> str:
    rows = [
        [name, f"{100 * counts[part] / counts[total]:.1f}%", f"{counts[part]} of {counts[total]}"]
        for name, part, total in [
            ("Symptom mentions found", "found", "mentions"),
            ("Not present, but reported present", "other_errors", "other"),
            ("Present, but reported otherwise", "present_errors", "present"),
            ("Records with the right number of visits", "correct_records", "records"),
        ]
        if counts[total]
    ]
    for name, kind in [("F1 of change", "change"), ("F1 of same-symptom pairs", "pair")]:
        gold, predicted, correct = (counts[f"{prefix}_{kind}"] for prefix in ("gold", "predicted", "correct"))
        if gold:
            details = f"{correct} correct of {predicted} predicted and {gold} gold"
            rows.append([name, f"{200 * correct / (gold + predicted):.1f}", details])
    return format_table(rows, right_aligned=[1], indent="  ")


def main() -> None:
    from clinrel.inference.loading import load_model

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()
    model = load_model(args.model)
    for path in args.files:
        records = [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]
        documents = model.extract([record["text"] for record in records])
        print(path.name, format_measures(sum(map(count_record, records, documents, strict=True), Counter())), sep="\n")


if __name__ == "__main__":
    main()
