"""The arguments of the commands that link entities."""

import argparse
from typing import TYPE_CHECKING, Any

from clinrel.linking.options import DEFAULT_THRESHOLD
from clinrel.modeling.documents import ClinrelError

if TYPE_CHECKING:
    from clinrel.linking.linker import EntityLinker


def add_link_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add the arguments. Where linking is optional, --threshold is the model's, so this one is --link-threshold."""
    add = parser.add_argument_group("linking").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    vocabulary_help = "OBO, OBO Graph JSON, a table, MeSH XML or MRCONSO.RRF; or mondo, hpo or mesh, to download it"
    add("--vocabulary", required=required, metavar="FILE", help=vocabulary_help, **several)
    add("--examples", metavar="CORPUS", help="linked mentions: PubTator, Brat or JSONL", **several)
    add(
        "--threshold" if required else "--link-threshold",
        dest="link_threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        metavar="P",
        help=f"the minimum score of a link; 0 always gives the best candidate (default: {DEFAULT_THRESHOLD})",
    )


def create_linker(args: argparse.Namespace) -> EntityLinker | None:
    if not args.vocabulary:
        if args.examples:
            raise ClinrelError("--examples needs --vocabulary")
        return None
    from clinrel.linking.linker import EntityLinker  # imports scipy

    return EntityLinker(args.vocabulary, args.examples, args.link_threshold)
