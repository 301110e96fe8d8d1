"""`clinrel convert`: rewrite documents in another format."""

import argparse

from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.datasets_scripts.writer import DOCUMENT_FORMATS
from clinrel.outputs.conversion import convert_documents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories or starter:NAME")
    parser.add_argument(
        "--format", choices=list(DOCUMENT_FORMATS), help="(default: jsonl, unless the output is .parquet or .pubtator)"
    )
    parser.add_argument("--output", default="-", help="a file, or a directory for Brat (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    parser.add_argument("--reviewed", action="store_true", help="record that a person checked the labels")
    parser.add_argument("--skip-invalid", "--skip_invalid", action="store_true", help="list invalid input and skip it")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    convert_documents(
        args.inputs,
        args.output,
        args.format,
        read_options=get_read_options(args),
        overwrite=args.overwrite,
        reviewed=args.reviewed,
        skip_invalid=args.skip_invalid,
    )
