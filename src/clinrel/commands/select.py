"""`clinrel select`: choose the documents to label next, and pre-annotate them."""

import argparse
import logging

from clinrel.active_learning.selection import DEFAULT_STRATEGY, STRATEGIES, select_documents
from clinrel.commands.model_arguments import add_model_argument, add_model_options, get_model_options
from clinrel.commands.read_arguments import add_read_arguments, get_read_options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="the pool: files or directories of unlabelled text")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="the number of documents to select")
    parser.add_argument("--output", required=True, metavar="PATH", help="a file, or a directory for Brat")
    parser.add_argument(
        "--format", choices=("label-studio", "doccano", "brat", "jsonl"), help="(default: by the suffix of --output)"
    )
    parser.add_argument(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="CORPUS",
        help="documents that are already labelled, or reserved for testing",
    )
    parser.add_argument(
        "--strategy",
        choices=STRATEGIES,
        default=DEFAULT_STRATEGY,
        help="use random for test data (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random strategy, and of ties (default: 0)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier selection")
    add_model_options(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    selected = select_documents(
        args.model,
        args.inputs,
        args.count,
        args.output,
        format=args.format,
        exclude=args.exclude,
        strategy=args.strategy,
        seed=args.seed,
        overwrite=args.overwrite,
        read_options=get_read_options(args),
        model_options=get_model_options(args),
    )
    logger.info("Wrote %d pre-annotated documents to %s", len(selected), args.output)
