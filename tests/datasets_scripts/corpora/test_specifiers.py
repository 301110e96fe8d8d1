from pathlib import Path

import pytest

from clinrel import ClinrelError
from clinrel.commands.cli import main
from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier


@pytest.mark.parametrize(
    ("source", "corpus", "expected"),
    [
        ("starter:tcm", None, ("starter", "starter:tcm", None, None)),
        ("starter", "trials", ("starter", "starter:trials", None, None)),
        ("download", "chia", ("public", "chia", None, None)),
        ("public:ade", None, ("public", "ade", None, None)),
        ("data/conll04_dev.json", None, ("public", "conll04", Path("data"), "dev")),
        (Path("notes"), "chia", ("files", None, Path("notes"), None)),
    ],
)
def test_parse(source, corpus, expected):
    specifier = CorpusSpecifier.parse(source, corpus)
    assert (specifier.kind, specifier.corpus_id, specifier.path, specifier.split) == expected


@pytest.mark.parametrize("source", ["starter", "starter:unknown", "public:unknown"])
def test_an_unknown_name_lists_the_choices(source):
    with pytest.raises(ClinrelError, match="choose from"):
        CorpusSpecifier.parse(source)


def test_check_accepts_a_starter_corpus(capsys):
    assert main(["check", "starter:tcm"]) == 0
    assert "症状" in capsys.readouterr().out
