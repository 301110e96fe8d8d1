"""Write a checkpoint that was trained with `lora_rank` to weights/NAME, score the result, and write its card.

python scripts/bundle_model.py CHECKPOINT NAME --dev DEV --reference "TITLE=CORPUS"...
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download

from clinrel import GoldOptions, ModelOptions, evaluate_model
from clinrel.hub.cards import render_card
from clinrel.inference.bundles import ENCODER_FILES, assemble_checkpoint, write_bundle
from clinrel.inference.catalog import WEIGHTS_DIRECTORY, BundledModel
from clinrel.modeling.publishing import CARD, RESULTS
from clinrel.utils.atomic import open_atomic, write_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("name", help="the name of the bundled model")
    parser.add_argument("--dev", required=True, help="the `eval_data` of the training run")
    parser.add_argument("--reference", nargs="+", default=[], metavar="TITLE=CORPUS", help="for `clinrel models`")
    args = parser.parse_args()
    directory = WEIGHTS_DIRECTORY / args.name
    results = json.loads((args.checkpoint / RESULTS).read_bytes())
    snapshot = Path(snapshot_download(results["base_model"], allow_patterns=ENCODER_FILES))
    write_bundle(args.checkpoint, directory, results["base_model"], snapshot)
    write_scores(BundledModel.read_manifest(directory), args.dev, dict(item.split("=", 1) for item in args.reference))


def write_scores(bundle: BundledModel, dev: str, references: dict[str, str]) -> None:
    """Replace the training run's scores with those of the weights as bundled, which are rounded to float16."""
    checkpoint, options = assemble_checkpoint(bundle), GoldOptions(empty_documents="learn")
    results, config = (json.loads((bundle.directory / name).read_bytes()) for name in (RESULTS, "config.json"))
    results["scores"] = {
        key: evaluate_model(checkpoint, dev, options, ModelOptions(given_entities=given_entities)).scores
        for key, given_entities in (("dev", False), ("dev_given_entities", True))
    }
    results["reference_scores"] = {
        title: round(evaluate_model(checkpoint, corpus, options).scores["relation"]["f1"], 1)
        for title, corpus in references.items()
    }
    corpus_id = "bundled:tcm" if bundle.language == "zh" else "bundled:trials"
    results["corpora"] = {"train": corpus_id, "dev": results["corpora"]["dev"] or corpus_id}
    write_json(bundle.directory / RESULTS, results)
    with open_atomic(bundle.directory / CARD) as file:
        file.write(render_card(results, config, bundle.name))
    replace(bundle, scores=results["reference_scores"]).write_manifest()


if __name__ == "__main__":
    main()
