"""`clinrel check`: count a corpus's labels and list its validation issues."""

import argparse
from collections import Counter

from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.datasets_scripts.corpora.statistics import check_corpus
from clinrel.utils.messages import format_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", nargs="+", metavar="CORPUS", help="labelled files or directories, or starter:NAME")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> int:
    statistics = check_corpus(args.corpus, get_read_options(args))
    _print_counts("Documents", statistics.documents)
    _print_counts("Entities", statistics.entities)
    _print_counts("Relations", statistics.relations)
    for heading, counts in (
        ("Attributes", statistics.attributes),
        ("Irregular entities", statistics.irregular_entities),
        ("Noted", statistics.notes),
    ):
        if counts:
            _print_counts(heading, counts)
    if statistics.coverage:
        print(f"A model can represent {statistics.coverage}")
    print(f"Validation issues: {len(statistics.issues)}")
    for issue in statistics.issues:
        print(format_message(f"{issue}{' (the whole document is skipped)' if issue.whole_document else ''}"))
    return 1 if statistics.issues else 0


def _print_counts(heading: str, counts: Counter[str]) -> None:
    print(f"{heading}: {counts.total()}")
    for name, count in counts.most_common():
        print(f"{count:>9}  {format_message(name)}")
