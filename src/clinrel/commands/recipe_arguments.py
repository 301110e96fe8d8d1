"""The arguments of the commands that take a recipe."""

import argparse

from clinrel.training.recipes import add_field_options, list_recipes
from clinrel.training.run_arguments import RunArguments


def add_recipe_arguments(parser: argparse.ArgumentParser, arguments_class: type[RunArguments]) -> None:
    parser.add_argument("recipe", help=f"a YAML file, or one of: {', '.join(list_recipes())}")
    parser.usage = "%(prog)s RECIPE --train_data PATH --output_dir OUT [options]"
    add_field_options(parser, arguments_class, arguments_class.get_declared_fields())
