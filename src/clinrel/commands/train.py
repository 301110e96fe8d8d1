"""`clinrel train`: fine-tune a model on a labelled corpus."""

import argparse
from typing import Any

from clinrel.commands.recipe_arguments import add_recipe_arguments
from clinrel.scoring import format_scores
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.finetuning import train_model
from clinrel.training.runs import manage_process_group
from clinrel.utils.text_tables import format_table

_SPLIT_TITLES = {"dev": "Dev data, which also chose the checkpoint and the threshold", "test": "Test data"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser, FineTuningArguments)


def run(args: argparse.Namespace) -> None:
    arguments = FineTuningArguments.from_recipe(**vars(args))
    with manage_process_group(arguments):
        results = train_model(arguments)
    if arguments.process_index == 0:
        sections = [_format_split(results, split) for split in _SPLIT_TITLES if split in results["counts"]]
        if curve := results.get("learning_curve"):
            rows = [(str(point["documents"]), point["f1"]) for point in curve]
            measure = "agreement with the dev predictions" if "dev" in results["agreement"] else "dev F1"
            sections.append(f"Learning curve, as {measure}:\n{_format_f1_table('training documents', rows)}")
        if validation := results.get("cross_validation"):
            rows = [(str(number), fold["f1"]) for number, fold in enumerate(validation["folds"], 1)]
            rows += [("mean", validation["mean"]), ("standard deviation", validation["standard_deviation"])]
            measure = "agreement with a model's predictions" if validation["is_agreement"] else "F1"
            sections.append(f"Cross-validation, as {measure}:\n{_format_f1_table('fold', rows)}")
        print("", "\n\n".join(sections), "", f"The model is in {arguments.output_dir}", sep="\n")


def _format_split(results: dict[str, Any], split: str) -> str:
    scores = results["scores"] | results.get("agreement", {})
    key = split if split in scores else f"{split}_given_entities"
    title = _SPLIT_TITLES[split] + ("" if key == split else ", with given entities")
    if key not in results["scores"]:
        title += ". Its labels are a model's predictions, so this is agreement with that model, not accuracy"
    if split in results.get("trained_splits", ()):
        title += ". The model was trained on it, so these scores say nothing about new text"
    return f"{title}:\n{format_scores(scores[key])}"


def _format_f1_table(heading: str, rows: list[tuple[str, dict[str, float]]]) -> str:
    kinds = list(dict.fromkeys(kind for _, scores in rows for kind in scores))
    cells = [[name, *(f"{scores[kind]:.1f}" if kind in scores else "" for kind in kinds)] for name, scores in rows]
    return format_table([[heading, *kinds], *cells], right_aligned=range(1, len(kinds) + 1))
