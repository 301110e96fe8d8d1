"""Negation errors in both directions, among the symptoms that a TCM model finds correctly.

python benchmarks/negation.py MODEL [GOLD]      (GOLD defaults to the frozen negation_sentences.txt)
"""

import argparse
from collections import Counter
from pathlib import Path

from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.formats.markup import read_markup
from clinrel.evaluation.evaluator import Evaluation
from clinrel.inference.loading import load_model
from clinrel.modeling.documents import Document, EntityKey, get_entity_key

DEFAULT_GOLD_PATH = Path(__file__).parent / "negation_sentences.txt"


def get_statuses(document: Document) -> dict[EntityKey, str]:
    entities = {entity["id"]: entity for entity in document["entities"]}
    return {get_entity_key(entities[finding["entities"][0]]): finding["status"] for finding in document["findings"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("gold", nargs="?")
    args = parser.parse_args()
    gold = CorpusSpecifier.parse(args.gold).load("dev") if args.gold else list(read_markup(DEFAULT_GOLD_PATH))
    evaluation = Evaluation.run(load_model(args.model), gold)
    counts: Counter[tuple[str, str | None]] = Counter()
    for expected, predicted in zip(
        map(get_statuses, evaluation.gold), map(get_statuses, evaluation.get_predictions()), strict=True
    ):
        counts.update((status, predicted.get(key)) for key, status in expected.items())
    for gold_status, predicted_status in [("absent", "present"), ("present", "absent")]:
        error_count, missed_count = counts[gold_status, predicted_status], counts[gold_status, None]
        total = sum(count for (status, _), count in counts.items() if status == gold_status)
        print(f"{gold_status}: {total - missed_count} of {total} found; {error_count} reported {predicted_status}")


if __name__ == "__main__":
    main()
