"""Path parameters of the public API."""

import os
from collections.abc import Iterable

type StrPath = str | os.PathLike[str]
type StrPaths = StrPath | Iterable[StrPath]


def list_paths(paths: StrPaths) -> list[str]:
    """Return one path or several as a list of strings."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
