"""`clinrel compare`: the paired difference between two models, or two sets of saved predictions."""

import argparse
import json
import logging
from typing import Any

from clinrel.commands.gold_arguments import add_gold_arguments, check_report_argument, get_gold_options
from clinrel.commands.model_arguments import add_model_options, get_model_options
from clinrel.evaluation.comparison import Comparison, compare_models
from clinrel.utils.text_tables import format_table

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the baseline: a model, or saved predictions")
    parser.add_argument("second", metavar="B", help="the candidate: a model, or saved predictions")
    add_gold_arguments(parser, "also write a page of the annotations that changed")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    model_options = get_model_options(args)
    check_report_argument(args, args.first, args.second)
    comparison = compare_models(args.first, args.second, args.gold, get_gold_options(args), model_options)
    names = args.first, args.second
    print(json.dumps(comparison.to_dict()) if args.json else _format_comparison(comparison, names, args.gold))
    if args.report:
        comparison.write_report(args.report, names)
        logger.info("Wrote the report to %s", args.report)


def _format_comparison(comparison: Comparison, names: tuple[str, str], gold_name: str) -> str:
    summary = comparison.to_dict()
    split = f", {summary['split']} split" if summary["split"] else ""
    lines = [f"{gold_name}{split}: {summary['documents']} documents"]
    if summary["agreement"]:
        lines.append("Its labels are a model's unchanged predictions, so this is agreement, not accuracy.")
    for letter, name, count in zip("AB", names, summary["trained_documents"], strict=True):
        lines.append(f"{letter}: {name}" + (f", which was trained on {count} of the documents" if count else ""))
    rows = [["", "F1 of A", "F1 of B", "B - A", "95% interval", "gold", ""]]
    for kind, overall in comparison.differences.items():
        rows += [
            _format_row(kind, overall),
            *(_format_row(f"  {name}", row) for name, row in overall["by_type"].items()),
        ]
    changes = "From A to B, {fixed} annotations are fixed and {regressed} regress.".format_map(summary["changes"])
    return "\n".join([*lines, "", format_table(rows, right_aligned=range(1, 6)), "", changes])


def _format_row(name: str, row: dict[str, Any]) -> list[str]:
    interval, verdict = "", ""
    if row["interval"]:
        low, high = row["interval"]
        interval = f"{low:+.1f} to {high:+.1f}"
        verdict = "B is better" if low > 0 else "A is better" if high < 0 else "no clear difference"
    return [
        name,
        f"{row['a']:.1f}",
        f"{row['b']:.1f}",
        f"{row['difference']:+.1f}",
        interval,
        str(row["gold"]),
        verdict,
    ]
