"""Cross-validation and learning curves. Each trains auxiliary models through the caller's `run_stage`."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.splitting import assign_folds, get_group
from clinrel.training.training_data import Splits, TrainingData, make_splits

# Trains a model under a name on the splits, and returns its results.
RunStage = Callable[[str, Splits], dict[str, Any]]
_CURVE_PERCENTAGES = (25, 50)


def cross_validate(data: TrainingData, args: FineTuningArguments, run_stage: RunStage) -> dict[str, Any]:
    """Return the F1 of each fold, with their mean and standard deviation.

    A fold is test data only: the checkpoint and the thresholds are selected on dev data outside it.
    """
    folds = assign_folds(data.candidates, args.folds, args.text_seed, args.group_column)
    is_agreement = "candidates" in data.predicted_parts
    predicted_parts = (data.predicted_parts - {"test"}) | ({"test"} if is_agreement else set())
    fold_results: list[dict[str, Any]] = []
    for number, fold in enumerate(folds, 1):
        candidates = [document for other in folds if other is not fold for document in other]
        fold_data = replace(data, candidates=candidates, test=fold, predicted_parts=predicted_parts)
        results = run_stage(f"fold-{number}", make_splits(fold_data, args))
        fold_results.append({"documents": len(fold), "f1": _get_f1_scores(results, "test")})
    kinds = dict.fromkeys(kind for fold_result in fold_results for kind in fold_result["f1"])
    values = {kind: [result["f1"][kind] for result in fold_results if kind in result["f1"]] for kind in kinds}
    return {
        "is_agreement": is_agreement,
        "folds": fold_results,
        "mean": {kind: fmean(scores) for kind, scores in values.items()},
        "standard_deviation": {kind: stdev(scores) if len(scores) > 1 else 0.0 for kind, scores in values.items()},
    }


def compute_learning_curve(splits: Splits, args: FineTuningArguments, run_stage: RunStage) -> list[dict[str, Any]]:
    """Return the dev scores after training on nested subsets of a quarter and a half of the training documents."""
    # More labels usually come from more patients, so the documents of a group are adjacent.
    ordered = sorted(
        splits.train,
        key=lambda item: compute_seeded_rank(get_group(item, args.group_column) or item["id"], args.text_seed),
    )
    subsets = {percentage: ordered[: math.ceil(len(ordered) * percentage / 100)] for percentage in _CURVE_PERCENTAGES}
    return [
        make_curve_point(run_stage(f"curve-{percentage}", replace(splits, train=subset, test=[])))
        for percentage, subset in subsets.items()
        if any(document["entities"] for document in subset)
    ]


def make_curve_point(results: dict[str, Any]) -> dict[str, Any]:
    """Return the learning curve point of a run's `results`."""
    return {"documents": results["counts"]["train"]["documents"], "f1": _get_f1_scores(results, "dev")}


def _get_f1_scores(results: dict[str, Any], split: str) -> dict[str, float]:
    by_split = results["scores"] | results["agreement"]
    excluded = {"attribute_on_found"} if split in by_split else {"attribute_on_found", "entity"}
    scores = by_split.get(split) or by_split[f"{split}_given_entities"]
    return {kind: score["f1"] for kind, score in scores.items() if kind not in excluded and score["gold"]}
