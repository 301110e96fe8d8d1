"""`clinrel link`: link entities to the concepts of standard vocabularies."""

import argparse
import logging
from pathlib import Path

from clinrel.commands.link_arguments import add_link_arguments
from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.datasets_scripts.writer import infer_format
from clinrel.outputs.validation import check_output

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="the JSONL of `clinrel extract`, or any labelled corpus")
    add("--output", default="-", help="a file, or a directory for Brat (default: standard output)")
    add("--format", choices=("jsonl", "pubtator", "brat", "parquet"), help="default: the suffix of --output, or jsonl")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("--skip-invalid", "--skip_invalid", action="store_true", help="list invalid records and skip them")
    add_link_arguments(parser, required=True)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from clinrel.linking.files import link_files  # imports scipy
    from clinrel.linking.linker import EntityLinker

    if args.output != "-":  # before a vocabulary is indexed, which takes long
        check_output(Path(args.output), [*args.inputs, *args.vocabulary, *args.examples], args.overwrite)
    counts = link_files(
        args.inputs,
        args.output,
        EntityLinker(args.vocabulary, args.examples, args.link_threshold),
        format=args.format or ("jsonl" if args.output == "-" else infer_format(args.output) or "jsonl"),
        overwrite=args.overwrite,
        skip_invalid=args.skip_invalid,
        read_options=get_read_options(args),
    )
    logger.info(
        "Linked %s of %s entities in %s documents",
        *(f"{counts[name]:,}" for name in ("linked", "entities", "documents")),
    )
