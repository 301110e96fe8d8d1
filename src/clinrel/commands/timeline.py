"""`clinrel timeline`: follow each patient's symptoms from visit to visit."""

import argparse
import logging
from pathlib import Path

from clinrel.timelines.building import TimelineOptions
from clinrel.timelines.files import create_timelines
from clinrel.timelines.records import OUTCOMES
from clinrel.timelines.writers import FORMATS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="PREDICTIONS", help="the JSONL of `clinrel extract`, with findings")
    add("--output", type=Path, required=True, metavar="FILE", help="a .jsonl, .csv or .html file")
    add("--format", choices=FORMATS, help="default: the suffix of --output")
    add("--overwrite", action="store_true", help="replace an existing file")
    add("--patient-column", metavar="NAME", help="the kept column of the patient (default: the document id)")
    add("--date-column", metavar="NAME", help="the kept column of the visit's date (default: dates in the text)")
    add("--terms", type=Path, metavar="FILE", help="a CSV table (term,variant) that extends the built-in one")
    add("--efficacy", action="store_true", help="add symptom scores and an efficacy grade, estimated from the notes")
    add("--severities", type=Path, metavar="FILE", help="a CSV table (word,score) that replaces the degree scores")
    add("--no-text", action="store_true", help="leave every sentence out of the file")
    add("--encoding", default="utf-8", help="of PREDICTIONS (default: utf-8)")


def run(args: argparse.Namespace) -> None:
    options = TimelineOptions(
        patient_column=args.patient_column,
        date_column=args.date_column,
        terms=args.terms,
        efficacy=args.efficacy,
        severities=args.severities,
        include_text=not args.no_text,
    )
    counts = create_timelines(
        args.inputs, args.output, options, format=args.format, overwrite=args.overwrite, encoding=args.encoding
    )
    logger.info("Wrote %s: patients %s, visits %s", args.output, f"{counts['patients']:,}", f"{counts['visits']:,}")
    logger.info("First-visit symptoms: %s", ", ".join(f"{name} {counts[name]:,}" for name in OUTCOMES))
