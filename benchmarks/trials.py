"""Two checks of an English model that need no entity labels.

python benchmarks/trials.py MODEL --context SENTENCES.jsonl --summaries SUMMARIES.jsonl

A line of SENTENCES is {"text", "related": [[HEAD, TAIL]...], "unrelated": [[HEAD, TAIL]...]}. A pair counts as
predicted if the two entities of a relation contain its strings.

A line of SUMMARIES is {"id", "text", "interventions": [{"type", "name"}...]}. A one-word drug name that the sponsor
registered and the text mentions counts as found if a predicted Drug contains it. Placebo and saline are excluded, and
so are the summaries that the model was trained on.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from clinrel.evaluation.leakage import hash_text, read_training_hashes
from clinrel.inference.loading import load_model, resolve_model


def report_context(model: Any, records: list[dict[str, Any]]) -> None:
    outcomes: dict[str, list[bool]] = {"related": [], "unrelated": []}
    for record, document in zip(records, model.extract([record["text"] for record in records]), strict=True):
        texts = {entity["id"]: entity["text"] for entity in document["entities"]}
        pairs = [(texts[relation["head"]], texts[relation["tail"]]) for relation in document["relations"]]
        for kind, values in outcomes.items():
            values += [any(a in head and b in tail for head, tail in pairs) for a, b in record[kind]]
    for kind, values in outcomes.items():
        print(f"{kind} pairs predicted: {sum(values)} of {len(values)}")


def list_drug_names(record: dict[str, Any]) -> set[str]:
    names = {item["name"].lower() for item in record["interventions"] if item["type"].lower() == "drug"}
    return {
        name
        for name in names - {"placebo", "placebos", "saline"}
        if name.isalpha() and re.search(rf"\b{name}\b", record["text"].lower())
    }


def report_drug_recall(model: Any, records: list[dict[str, Any]]) -> None:
    outcomes = []
    for record, document in zip(records, model.extract([record["text"] for record in records]), strict=True):
        drugs = [entity["text"].lower() for entity in document["entities"] if entity["type"] == "Drug"]
        outcomes += [any(name in drug for drug in drugs) for name in list_drug_names(record)]
    print(f"registered drug names found: {sum(outcomes)} of {len(outcomes)}, in {len(records)} summaries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--context", type=Path, required=True)
    parser.add_argument("--summaries", type=Path, required=True)
    args = parser.parse_args()
    model, hashes = load_model(args.model), read_training_hashes(resolve_model(args.model))
    context, summaries = (
        list(map(json.loads, path.read_bytes().splitlines())) for path in (args.context, args.summaries)
    )
    report_context(model, context)
    report_drug_recall(
        model, [item for item in summaries if list_drug_names(item) and hash_text(item["text"]) not in hashes]
    )


if __name__ == "__main__":
    main()
