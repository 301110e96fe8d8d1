"""The options of every command that runs a trained model."""

import argparse
from dataclasses import fields

from clinrel.inference.options import ModelOptions


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a name from `clinrel models`, a checkpoint directory, or a Hub repository id"
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running the model")
    group.add_argument(
        "--given-entities",
        "--given_entities",
        action="store_true",
        help="take the entities from the input's labels, and predict the relations between them",
    )
    group.add_argument("--threshold", type=float, help="the minimum score of a relation (default: the model's own)")
    group.add_argument(
        "--backend",
        choices=("torch", "onnx"),
        default="torch",
        help="onnx runs ONNX Runtime on the CPU, with an int8 encoder (default: torch)",
    )
    group.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")
    group.add_argument(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="of the encoder; the heads and the CRF stay float32 (default: float32)",
    )
    group.add_argument(
        "--batch-tokens", "--batch_tokens", type=int, metavar="N", help="tokens in a batch (default: by device)"
    )
    group.add_argument(
        "--trust-remote-code",
        "--trust_remote_code",
        action="store_true",
        help="run the code that is stored with the model, instead of the installed code",
    )


def get_model_options(args: argparse.Namespace) -> ModelOptions:
    return ModelOptions(**{field.name: getattr(args, field.name) for field in fields(ModelOptions)})
