"""The working directory that the examples in docstrings and in the manual assume."""

import csv
import shutil
from itertools import product
from pathlib import Path

import pytest
from tiny_models import NOTES, TRIALS

import clinrel
from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.datasets_scripts.writer import write_documents

HUB_ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "trials",
    "sentence-transformers/all-mpnet-base-v2": "trials",
    "google-bert/bert-base-chinese": "tcm",
    "minilm": "trials",
}
REGISTRY_COLUMNS = [
    *("NCT Number", "Study Title", "Brief Summary", "Study Status", "Conditions"),
    *("Phases", "Enrollment", "Study Type", "Start Date"),
]


@pytest.fixture
def workspace(trained, encoders, tmp_path, monkeypatch):
    """Change to a temporary directory with tiny models, a tiny encoder and a Brat corpus."""
    shutil.copytree(trained["trials"], tmp_path / "my-model")
    shutil.copytree(trained["tcm"], tmp_path / "my-tcm-model")
    shutil.copytree(encoders["trials"], tmp_path / "my-encoder")
    # A directory takes precedence over a bundled model of its name, so no example downloads an encoder.
    for name, recipe in {"trials": "trials", "trials-small": "trials", "tcm": "tcm"}.items():
        shutil.copytree(trained[recipe], tmp_path / name)
    write_documents(TRIALS, tmp_path / "my-corpus", format="brat")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def sample_paths(workspace, encoders):
    """Add the input files that the manual names to the workspace, and return all of its top-level paths."""
    # As above, a directory takes precedence over a Hub repository of its name.
    for name, recipe in HUB_ENCODERS.items():
        shutil.copytree(encoders[recipe], name)
    documents = create_labelled_documents()
    write_documents(documents[:12], "labelled.jsonl")
    write_documents(documents[:12], "train-export.json", format="label-studio")
    write_documents(documents[12:16], "dev.jsonl")
    write_documents(documents[12:16], "test-export.json", format="label-studio")
    write_documents(documents[:4], "first-annotator", format="brat")
    write_documents([{**document, "relations": []} for document in documents[:4]], "second-annotator", format="brat")
    write_documents(NOTES, "my-tcm-corpus", format="brat")
    write_documents([{"id": note["id"], "text": note["text"][::-1]} for note in NOTES], "books", format="brat")
    write_documents(clinrel.load_model("my-model").extract(TRIALS), "predictions.jsonl")
    for split, title in {"train": "Zinc in", "dev": "Heparin in"}.items():
        mention = f"{len(title) + 1}\t{len(title) + 9}\tCOVID-19\tDisease\tD000086382"
        Path(f"{split}.pubtator").write_text(f"1|t|{title} COVID-19\n1|a|We test adults.\n1\t{mention}\n", "utf-8")
    write_csv("notes.csv", ["id", "text"], [(note["id"], note["text"]) for note in TRIALS + documents[16:]])
    write_csv(
        "ctg-studies.csv",
        REGISTRY_COLUMNS,
        [
            (f"NCT{number:08}", title, summary, "COMPLETED", "COVID-19", "PHASE3", 100, "INTERVENTIONAL", "2020-05-04")
            for number, trial in enumerate(TRIALS * 2, 1)
            for title, _, summary in [trial["text"].partition("\n")]
        ],
    )
    return set(workspace.iterdir())


def create_labelled_documents():
    """Return documents that the tiny models were not trained on, with `meta["patient"]`."""
    templates = ["{%s|Dr1} in {%s|Di>1}", "Adults need {%s|Dr1} for {%s|Di>1}.", "We test {%s|Dr1} in {%s|Di>1}."]
    drugs, diseases = ["zinc", "heparin", "remdesivir", "oxygen"], ["asthma", "COVID-19", "viral pneumonia", "fever"]
    return [
        parse_markup(f"n{index}", template % (drug, disease)) | {"meta": {"patient": f"p{index // 2}"}}
        for index, (drug, disease, template) in enumerate(product(drugs, diseases, templates))
    ]


def write_csv(path, header, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
