"""Every export is documented, and every docstring example runs."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import clinrel

ROOT = Path(__file__).parent.parent
MODULE_NAMES = [
    ".".join(["clinrel", *path.relative_to(base).with_suffix("").parts])
    for base, pattern in [
        (ROOT / "src/clinrel", "**/*.py"),
        (ROOT, "datasets_scripts/**/*.py"),
        (ROOT, "modeling/*.py"),
    ]
    for path in sorted(base.glob(pattern))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_docstring_examples_run(name, workspace):
    failed_count, attempted_count = doctest.testmod(
        import_module(name), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, verbose=False
    )
    assert (failed_count, attempted_count > 0) == (0, True)


@pytest.mark.parametrize("name", clinrel.__all__)
def test_an_export_documents_its_parameters_and_has_an_example(name):
    export = getattr(clinrel, name)
    docstring = inspect.getdoc(export)
    assert ">>>" in docstring
    if inspect.isfunction(export):
        parameters = inspect.signature(export).parameters
        assert [parameter for parameter in parameters if f"{parameter}:" not in docstring] == []
