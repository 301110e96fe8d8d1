"""YAML recipes. Recipes and the command line share one parser, so `5e-5` and `no` mean the same in both."""

import argparse
import difflib
import json
from collections.abc import Container
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

import yaml
from transformers import HfArgumentParser

from clinrel.modeling.documents import ClinrelError
from clinrel.utils.paths import StrPath

_RECIPE_DIRECTORY = Path(str(files("clinrel.configs")))


class _RecipeParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ClinrelError(f"{self.prog}: {message.replace('argument --', '')}")


class _RecipeLoader(yaml.BaseLoader):
    """Loads every scalar as a string, which the argument parser converts, and rejects duplicate keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if duplicates := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it sets {duplicates[0]} twice")
        return super().construct_mapping(node, deep)


class _OptionRecorder(HfArgumentParser):
    """Records the `add_argument` calls that transformers derives from the fields of a dataclass."""

    def __init__(self, arguments_class: type) -> None:
        self.calls: list[tuple[tuple[str, ...], dict[str, Any]]] = []
        super().__init__(arguments_class, add_help=False)

    def add_argument(self, *option_strings: str, **settings: Any) -> None:
        self.calls.append((option_strings, settings))


def add_field_options(parser: argparse.ArgumentParser, arguments_class: type, own_fields: Container[str] = ()) -> None:
    """Add an option for each field, with `own_fields` first. No option has a default, which would override a recipe."""
    groups = {True: parser.add_argument_group("clinrel"), False: parser.add_argument_group("TrainingArguments")}
    for option_strings, settings in _OptionRecorder(arguments_class).calls:
        name = settings.get("dest", option_strings[0].removeprefix("--"))
        if settings.get("nargs") == "+":
            settings["action"] = "extend"
        settings["default"] = argparse.SUPPRESS
        if name != "recipe_name":
            groups[name in own_fields].add_argument(*option_strings, **settings)


def list_recipes() -> list[str]:
    """Return the names of the built-in recipes."""
    return sorted(path.stem for path in _RECIPE_DIRECTORY.glob("*.yaml"))


def find_recipe(name: StrPath, directory: Path = Path(), child: Path | None = None) -> Path:
    """Return the recipe file `name` in `directory`, or else the built-in one. `child` is the recipe that extends it."""
    for path in (
        directory / name,
        directory / f"{name}.yaml",
        _RECIPE_DIRECTORY / f"{name}.yaml",
        _RECIPE_DIRECTORY / str(name).removeprefix("configs/"),
    ):
        if path.is_file() and not (path == child and path.stem == name):  # a recipe may extend a built-in of its name
            return path
    raise ClinrelError(f"there is no recipe {name}; pass a YAML file or one of: {', '.join(list_recipes())}")


def read_recipe(path: Path, arguments_class: type, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the converted settings of the recipe at `path`, merged over those of its `base`."""
    try:
        entries = yaml.load(path.read_bytes(), _RecipeLoader)
    except yaml.YAMLError as error:
        raise ClinrelError(f"{path} is not valid UTF-8 YAML: {' '.join(str(error).split())}") from error
    if not isinstance(entries, dict):
        raise ClinrelError(f"{path} is not a recipe; expected a YAML mapping with lines of the form `option: value`")
    if path.resolve() in children:
        raise ClinrelError(f"{path} is its own base; remove the `base` line")
    inherited = {}
    if base := entries.pop("base", None):
        inherited = read_recipe(find_recipe(str(base), path.parent, path), arguments_class, (*children, path.resolve()))
    parser = _RecipeParser(str(path), allow_abbrev=False)
    add_field_options(parser, arguments_class)
    field_names = [item.name for item in fields(arguments_class) if item.init]
    argv: list[str] = []
    for key, value in entries.items():
        name = key.replace("-", "_").lower()
        if name not in field_names:
            matches = difflib.get_close_matches(name, field_names, 1)
            raise ClinrelError(f"{path}: unknown option {key}" + (f"; did you mean {matches[0]}?" if matches else ""))
        if value in ("", "~", "null", []):
            inherited.pop(name, None)
        elif isinstance(value, list):
            argv += [f"--{name}", *map(str, value)]
        else:
            argv.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return inherited | vars(parser.parse_args(argv))
