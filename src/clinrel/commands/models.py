"""`clinrel models`: list the bundled models, or assemble one in the cache."""

import argparse
from pathlib import Path

from clinrel.inference.catalog import BundledModel, list_models
from clinrel.modeling.documents import ClinrelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        choices=[model.name for model in list_models()],
        help="assemble this model in the cache now, and print its checkpoint directory",
    )
    parser.add_argument(
        "--encoder", type=Path, metavar="DIRECTORY", help="a local copy of its encoder, for offline use"
    )


def run(args: argparse.Namespace) -> None:
    models = {model.name: model for model in list_models()}
    if args.name:
        from clinrel.inference.bundles import assemble_checkpoint

        print(assemble_checkpoint(models[args.name], args.encoder))
    elif args.encoder:
        raise ClinrelError(f"--encoder needs the name of a model: {', '.join(models)}")
    else:
        print(*map(_format_model, models.values()), sep="\n\n")


def _format_model(model: BundledModel) -> str:
    rows = {
        "language": model.language,
        "labels": ", ".join(model.labels),
        "relation F1": "; ".join(f"{score:.1f} on {data_set}" for data_set, score in model.scores.items()),
        "size": f"{model.size_bytes / 1e6:.1f} MB, and {model.encoder_bytes / 1e6:.0f} MB for {model.encoder}",
        "card": model.directory / "README.md",
    }
    return "\n".join([model.name, *(f"  {title:<13}{value}" for title, value in rows.items())])
