"""`clinrel extract`: run a model over files."""

import argparse
from pathlib import Path

from clinrel.commands.model_arguments import add_model_argument, add_model_options, get_model_options
from clinrel.commands.postprocessing_arguments import add_postprocessing_options, get_postprocessing_options
from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.inference.destinations import FORMATS
from clinrel.inference.files import extract_files
from clinrel.inference.job import ENGINES

EXIT_WITH_REJECTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    # With nargs="*", argparse would refuse an INPUT that follows an option.
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories, zips, or -").required = False
    parser.add_argument("--text", action="append", help="a text to read instead of INPUT; may be repeated")
    parser.add_argument("--format", choices=FORMATS, help="(default: by the suffix of --output; without one, brat)")
    parser.add_argument(
        "--output", type=Path, help="a file, or a directory for Brat (default: tables on a terminal, JSONL in a pipe)"
    )
    parser.add_argument(
        "--rows",
        choices=("relations", "findings"),
        help="of the CSV file (default: relations, and any findings beside them in NAME.findings.csv)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier result, or an unfinished run with other settings"
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="never discard an unfinished run, even with --overwrite (the same command resumes without this)",
    )
    parser.add_argument("--no-text", action="store_true", help="leave every sentence out of the CSV output")
    parser.add_argument(
        "--engine", choices=ENGINES, default="local", help="ray joins $RAY_ADDRESS, or starts a local Ray instance"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="of --engine ray (default: one for each GPU or CPU)")
    add_postprocessing_options(parser)
    add_model_options(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> int:
    counts = extract_files(
        args.model,
        args.inputs or (),
        args.output,
        texts=args.text or (),
        format=args.format,
        rows=args.rows,
        include_text=not args.no_text,
        overwrite=args.overwrite,
        resume=args.resume,
        engine=args.engine,
        workers=args.workers,
        model_options=get_model_options(args),
        read_options=get_read_options(args),
        postprocessing=get_postprocessing_options(args),
    )
    return EXIT_WITH_REJECTS if counts["rejected"] or counts["rejected annotations"] else 0
