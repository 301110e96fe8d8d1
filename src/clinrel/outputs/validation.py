"""Validation of output paths."""

from collections.abc import Sequence
from pathlib import Path

from clinrel.datasets_scripts.formats.brat import find_sibling_file
from clinrel.datasets_scripts.formats.brat_manifest import is_temporary_entry, reject_gold_directory
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.paths import StrPath


def check_output(output: Path, inputs: Sequence[StrPath], overwrite: bool, option: str = "`output`") -> None:
    """Raise unless writing the file or directory `output` is safe. `option` names the parameter in messages.

    An input or a person's `.ann` file is never replaced, and an earlier result only with `overwrite`.
    Inputs that are not paths, such as `-` or a Hub name, are ignored.
    """
    for source in map(Path, inputs):
        if _is_within(output, source):
            relation = "inside the input directory" if source.is_dir() else "the input"
            raise ClinrelError(f"{output} is {relation} {source}; choose another {option}")
        if _is_within(source, output) and source.exists():
            raise ClinrelError(f"{output} contains the input {source}; choose another {option}")
    if output.is_dir():
        reject_gold_directory(output)
        has_content = not all(is_temporary_entry(path.name) for path in output.iterdir())
    elif output.is_file():
        if output.suffix.lower() in (".ann", ".txt") and find_sibling_file(output, "ann"):
            raise ClinrelError(f"{output} is part of a Brat document and is never replaced; choose another {option}")
        has_content = output.stat().st_size > 0
    else:
        return
    if has_content and not overwrite:
        raise ClinrelError(f"{output} already exists; add `overwrite=True` to replace it, or choose another {option}")


def _is_within(path: Path, ancestor: Path) -> bool:
    # `samefile` handles links and case-insensitive file systems.
    path = path.resolve()
    candidates = (path, *path.parents) if ancestor.is_file() or ancestor.is_dir() else ()
    return any(candidate.exists() and candidate.samefile(ancestor) for candidate in candidates)
