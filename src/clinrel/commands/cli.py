"""The `clinrel` command. Only the chosen subcommand is imported, so that the light ones start without torch."""

import argparse
import logging
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from clinrel.modeling.documents import ClinrelError
from clinrel.utils.atomic import exit_on_sigterm
from clinrel.utils.messages import format_message, use_option_names

COMMANDS = {
    "demo": "try the bundled models on sample text, or on your own",
    "models": "list the bundled models",
    "train": "train a model on a labelled corpus",
    "pretrain": "adapt an encoder to unlabelled text",
    "extract": "find entities, relations and findings in text",
    "serve": "run a model behind an HTTP API, with a page for pasting text",
    "evaluate": "score a model, or saved predictions, against a labelled corpus",
    "select": "choose the documents to label next, and pre-annotate them",
    "compare": "estimate the difference between two models on a labelled corpus",
    "link": "link entities to the concepts of standard vocabularies",
    "graph": "merge extracted relations into a knowledge graph",
    "timeline": "follow each patient's symptoms from visit to visit",
    "check": "count a corpus's labels and list its validation issues",
    "convert": "rewrite documents in another format",
    "export": "add an int8 ONNX encoder to a model directory",
    "push": "publish a model or a corpus on the Hugging Face Hub",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


class _MessageFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return format_message(super().format(record))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="clinrel", description="Entities, relations and findings from clinical text.")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False, color=False)
        if arguments[:1] == [name]:
            command, command_parser = import_module(f"clinrel.commands.{name}"), subparser
            command.add_arguments(subparser)
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments)  # prints the help or the error, and exits
    args = command_parser.parse_args(arguments[1:])
    handler = logging.StreamHandler()
    handler.setFormatter(_MessageFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("clinrel").setLevel(logging.INFO)
    with exit_on_sigterm(), use_option_names(lambda: _list_options(command_parser)):
        try:
            return command.run(args) or 0
        except BrokenPipeError:  # the reader closed the pipe, as `| head` does
            sys.stdout = None
            return 1
        except (ClinrelError, OSError) as error:
            print(f"{command_parser.prog}: {format_message(str(error))}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130


def _list_options(parser: argparse.ArgumentParser) -> set[str]:
    """Return the first option string of each argument, which is the documented spelling."""
    return set(re.findall(r"^  (--[\w-]+)", parser.format_help(), re.MULTILINE))
