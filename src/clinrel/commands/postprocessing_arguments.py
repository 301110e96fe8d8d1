"""The postprocessing options that `extract` and `serve` share."""

import argparse
from pathlib import Path

from clinrel.commands.link_arguments import add_link_arguments, create_linker
from clinrel.inference.postprocessing import PostprocessingOptions


def add_postprocessing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--terms", type=Path, metavar="FILE", help="a CSV table (term,variant) that extends the terms of findings"
    )
    add_link_arguments(parser)


def get_postprocessing_options(args: argparse.Namespace) -> PostprocessingOptions:
    return PostprocessingOptions(terms=args.terms, linker=create_linker(args))
