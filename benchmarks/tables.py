"""Train and print one of the papers' comparison tables. Run it again to resume: finished rows are kept.

python benchmarks/tables.py TABLE --train_data PATH --eval_data PATH --output DIRECTORY [options of clinrel train]
"""

import argparse
import json
import sys
from pathlib import Path
from typing import NamedTuple

from clinrel.commands.cli import main as run_clinrel
from clinrel.datasets_scripts.corpora.loading import load_corpus
from clinrel.inference.loading import load_model
from clinrel.scoring import score_documents

RECIPES = Path(__file__).parent / "recipes"


class Row(NamedTuple):
    title: str
    paper_f1: float | None
    recipes: tuple[str, ...]  # one model, or a pipeline's tagger and classifier
    encoder: str | None = None  # the option that gives the encoder, where the recipe cannot name it
    dropout: float | None = None


_STATIC_PIPELINE = ("tcm-static-tagger", "tcm-static-classifier")
TABLES = {
    "trials": [
        Row("BiGRU-Softmax", 58.53, ("trials-bigru-softmax",), "vectors"),
        Row("BiGRU-CRF", 61.85, ("trials-bigru-crf",), "vectors"),
        Row("BiGRU-Att-CRF", 63.88, ("trials-bigru-att-crf",), "vectors"),
        Row("BERT-BiGRU-CRF, on MiniLM", 66.07, ("trials-bert-bigru-crf",)),
        Row("XLNet-BiGRU-CRF", 68.31, ("trials-xlnet-bigru-crf",)),
        Row("BiGRU-MAtt-CRF, on MiniLM", None, ("trials-minilm-bigru-matt-crf",)),
        Row("MPNet-BiGRU-MAtt-CRF", 71.49, ("trials-mpnet-bigru-matt-crf",)),
    ],
    "dropout": [
        Row(f"Dropout {rate}", None, ("trials-minilm-bigru-matt-crf",), dropout=None if rate == 0.2 else rate)
        for rate in (0.1, 0.2, 0.3, 0.4, 0.5)
    ],
    "tcm": [
        Row("Static vectors, pipeline", 67.94, _STATIC_PIPELINE, "vectors"),
        Row("Static vectors, multi-head joint", 70.79, ("tcm-static-joint",), "vectors"),
        Row("Adapted BERT, pipeline", 72.22, ("tcm-bert-tagger", "tcm-bert-classifier"), "adapted"),
        Row("The same, label embedding", 78.51, ("tcm-bert-tagger", "tcm-bert-classifier-labels"), "adapted"),
        Row("Adapted BERT, multi-head joint", 80.16, ("tcm-bert-joint",), "adapted"),
        Row("The same, label embedding", 82.16, ("tcm-bert-joint-labels",), "adapted"),
        Row("Stock BERT, multi-head joint", 79.68, ("tcm-bert-joint",)),
        Row("The same, label embedding", 81.02, ("tcm-bert-joint-labels",)),
    ],
}


def run_row(row: Row, args: argparse.Namespace, train_options: list[str]) -> str:
    """Train the row's models, and return its cells: precision, recall, F1 and training time."""
    options = ["--train_data", args.train_data, "--eval_data", args.eval_data, "--resume", *train_options]
    if row.encoder:
        if not getattr(args, row.encoder):
            return f"not run: needs --{row.encoder} | | |"
        options += ["--encoder", getattr(args, row.encoder)]
    if row.dropout:
        options += ["--dropout", str(row.dropout)]
    directories = [
        args.output / "-".join(map(str, filter(None, [name, row.encoder, row.dropout]))) for name in row.recipes
    ]
    for recipe, directory in zip(row.recipes, directories, strict=True):
        if recipe in args.skip:
            return "not run | | |"
        if run_clinrel(["train", str(RECIPES / f"{recipe}.yaml"), "--output_dir", str(directory), *options]):
            return "not run: training failed | | |"
    results = [json.loads((directory / "results.json").read_bytes()) for directory in directories]
    if len(directories) == 1:
        scores = next(iter(results[0]["scores"].values()))["relation"]
    else:
        gold = load_corpus([args.eval_data], empty="learn")
        tagged = load_model(directories[0]).extract(gold)
        scores = score_documents(gold, load_model(directories[1]).extract(tagged, given_entities=True))["relation"]
    seconds = [result["training_seconds"] for result in results]
    duration = "resumed" if None in seconds else f"{sum(seconds)} s"
    return f"{scores['precision']:.1f} | {scores['recall']:.1f} | {scores['f1']:.1f} | {duration}"


def main(argv: list[str]) -> str:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--train_data", required=True)
    parser.add_argument("--eval_data", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--vectors", help="the output of static_vectors.py")
    parser.add_argument("--adapted", help="the output of clinrel pretrain")
    parser.add_argument("--skip", nargs="+", default=[], metavar="RECIPE", help="skip the rows of these recipes")
    args, train_options = parser.parse_known_args(argv)
    lines = ["| Model | Precision | Recall | F1 | Training | The paper's F1 |", "| --- " * 6 + "|"]
    lines += [
        f"| {row.title} | {run_row(row, args, train_options)} | {row.paper_f1 or ''} |" for row in TABLES[args.table]
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(main(sys.argv[1:]))
