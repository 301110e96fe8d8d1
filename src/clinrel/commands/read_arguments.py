"""The options of every command that reads documents."""

import argparse

from clinrel.datasets_scripts.reading import ReadOptions

_COLUMN_OPTIONS = {
    "text": "the column or field that holds the text; repeat it to join several with newlines",
    "id": "the column or field that holds the id; repeat it to join several with _",
    "keep": "a column or field to copy into each document's meta; may be repeated",
}


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the input")
    group.add_argument("--encoding", default="utf-8", help="of text files, such as gb18030 (default: utf-8)")
    for name, description in _COLUMN_OPTIONS.items():
        group.add_argument(f"--{name}-column", f"--{name}_column", action="append", metavar="NAME", help=description)


def get_read_options(args: argparse.Namespace, labels: bool = True) -> ReadOptions:
    return ReadOptions(
        encoding=args.encoding,
        text_columns=tuple(args.text_column or ()),
        id_column=tuple(args.id_column or ()),
        keep_columns=tuple(args.keep_column or ()),
        labels=labels,
    )
