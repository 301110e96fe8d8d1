"""`clinrel evaluate`: the strict scores of a model, or of saved predictions, on a labelled corpus."""

import argparse
import json
import logging

from clinrel.commands.gold_arguments import add_gold_arguments, check_report_argument, get_gold_options
from clinrel.commands.link_arguments import add_link_arguments, create_linker
from clinrel.commands.model_arguments import add_model_options, get_model_options
from clinrel.evaluation.gold import load_gold
from clinrel.evaluation.links import evaluate_links, format_link_scores
from clinrel.evaluation.results import EvaluationResult
from clinrel.evaluation.saved_predictions import evaluate_predictions
from clinrel.inference.options import ModelOptions, check_model_name
from clinrel.modeling.documents import ClinrelError
from clinrel.scoring import format_scores
from clinrel.utils.text_tables import format_table

logger = logging.getLogger(__name__)

_MAX_PRINTED_DIFFERENCES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s (MODEL | --predictions FILE) GOLD [options]\n       %(prog)s GOLD --vocabulary FILE [options]"
    )
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="a name from `clinrel models`, a checkpoint directory, or a Hub id"
    )
    parser.add_argument(
        "--predictions", metavar="FILE", help="score saved predictions or a second annotator's labels, not a model"
    )
    parser.add_argument(
        "--shared-only", action="store_true", help="with --predictions: score only the documents that both sides have"
    )
    add_gold_arguments(parser, "also write intervals, curves and errors")
    add_link_arguments(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    model_options = get_model_options(args)
    linker = create_linker(args)
    if linker and args.model is None and args.predictions is None:
        if args.report:
            raise ClinrelError("--report needs MODEL or --predictions")
        link_scores = evaluate_links(load_gold(args.gold, get_gold_options(args)).documents, linker=linker)
        print(json.dumps(link_scores) if args.json else format_link_scores(link_scores))
        return
    if (args.model is None) == (args.predictions is None):
        raise ClinrelError("expected either MODEL GOLD or --predictions FILE GOLD")
    check_report_argument(args, args.model or args.predictions)
    if args.predictions:
        if model_options != ModelOptions():
            raise ClinrelError("--predictions are scored as they were saved; omit the options for running a model")
        result = evaluate_predictions(args.predictions, args.gold, get_gold_options(args), shared_only=args.shared_only)
    else:
        check_model_name(args.model)
        from clinrel.evaluation.model_evaluation import evaluate_model  # imports torch

        result = evaluate_model(args.model, args.gold, get_gold_options(args), model_options)
    link_scores = evaluate_links(result.gold, result.predictions, linker)
    sections = [_format_result(result, args.gold, args.predictions), format_link_scores(link_scores)]
    print(json.dumps(result.to_dict() | link_scores) if args.json else "\n\n".join(filter(None, sections)))
    if args.report:
        result.write_report(args.report)
        logger.info("Wrote the report to %s", args.report)


def _format_result(result: EvaluationResult, gold_name: str, predictions_name: str | None) -> str:
    heading = f"{gold_name}{f', {result.split} split' if result.split else ''}: {len(result.gold)} documents"
    if result.threshold is not None:
        heading += f", {'given entities' if result.given_entities else 'end to end'}, threshold {result.threshold:g}"
    sections = ["\n".join([heading, *result.list_caveats()]), format_scores(result.scores)]
    if result.cdee_events:
        rates = ", ".join(f"{name} {value:.1f}" for name, value in result.cdee_events.items())
        sections.append(f"CHIP-CDEE events, as strings, against all gold events: {rates}")
    if result.agreement == "annotators":
        sections.append(_format_differences(result, (gold_name, str(predictions_name))))
    return "\n\n".join(sections)


def _format_differences(result: EvaluationResult, names: tuple[str, str]) -> str:
    differences = result.list_differences()
    if not differences:
        return "The labels are identical."
    rows = [
        [
            *(difference.document_id, names[difference.side], difference.kind, difference.key[0]),
            " -> ".join(f"{entity['text']} ({entity['offsets'][0][0]})" for entity in difference.entities),
        ]
        for difference in differences[:_MAX_PRINTED_DIFFERENCES]
    ]
    table = format_table([["document", "only in", "kind", "type", "text (offset)"], *rows])
    remainder = len(differences) - len(rows)
    return table + (f"\n... and {remainder} more differences; --report lists all of them" if remainder else "")
