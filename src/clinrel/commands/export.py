"""`clinrel export`: write a model's int8 ONNX encoder into its directory, and compare it with float32."""

import argparse

from clinrel.commands.read_arguments import add_read_arguments, get_read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the directory of a trained model, or a bundled model")
    parser.add_argument(
        "--check-data",
        "--check_data",
        metavar="PATH",
        help="text on which to compare the export with the model (default: the starter corpus of its language)",
    )
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    # These modules import torch, which is too slow for --help.
    from clinrel.backends.precision import format_agreement
    from clinrel.inference.export import export_model

    result = export_model(args.model, args.check_data, get_read_options(args, labels=False))
    print(f"Wrote {result.path} ({result.path.stat().st_size / 1e6:.0f} MB); use it with --backend onnx")
    agreement = format_agreement(result.scores)
    print(f"int8 against float32, on {result.document_count} documents of {result.source}: {agreement}")
