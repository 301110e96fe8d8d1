"""`clinrel pretrain`: continue the masked-LM training of an encoder."""

import argparse

from clinrel.commands.recipe_arguments import add_recipe_arguments
from clinrel.training.pretraining import pretrain_encoder
from clinrel.training.pretraining_arguments import PretrainingArguments
from clinrel.training.runs import manage_process_group


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser, PretrainingArguments)


def run(args: argparse.Namespace) -> None:
    arguments = PretrainingArguments.from_recipe(**vars(args))
    with manage_process_group(arguments):
        results = pretrain_encoder(arguments)
    if arguments.process_index == 0:
        perplexity, vocabulary = results["perplexity"], results["vocabulary"]
        print(f"Validation perplexity: {perplexity['before']:.2f} before, {perplexity['after']:.2f} after")
        print(f"Unknown tokens: {vocabulary['unknown_before']:.2f}% before, {vocabulary['unknown_after']:.2f}% after")
        print(f"The encoder is in {arguments.output_dir}; pass it to `clinrel train` as --encoder")
