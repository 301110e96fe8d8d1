import json
import random

import pytest
from annotated import make_annotated_document
from tiny_models import TRIALS, write_jsonl

from clinrel import (
    ClinrelError,
    ReadOptions,
    convert_documents,
    is_prediction,
    load_model,
    mark_reviewed,
    read_documents,
    score_documents,
    select_documents,
)
from clinrel.active_learning.selection import STRATEGIES
from clinrel.active_learning.shortlist import Candidate, Shortlist
from clinrel.active_learning.strategies import compute_uncertainty, select_by_coverage, select_by_distance
from clinrel.commands.cli import main

UNFAMILIAR = ["😀 Heparin in severe asthma and fever", "Ferritin for adults with cough need zinc and oxygen therapy"]


def write_pool(path, texts):
    return write_jsonl(path, [{"id": f"n{index}", "text": text} for index, text in enumerate(texts)])


def make_prediction(text, score):
    """A prediction whose first word is an entity with `score`."""
    document = make_annotated_document(text, [("Drug", text.split()[0])])
    document["entities"][0]["score"] = score
    return document


def test_uncertainty_is_the_bounded_sum_of_entropies():
    assert [compute_uncertainty(make_prediction("zinc", score)) for score in (1.0, 0.5, 0.1)] == [0, 1, 1]
    document = make_prediction("zinc", 1.0)
    document["relations"] = [{"type": "R", "head": "T1", "tail": "T1", "score": 0.5}] * 3
    assert compute_uncertainty(document) == 3
    document["relations"] *= 100
    assert compute_uncertainty(document) == 20


def test_coverage_prefers_names_that_are_neither_labelled_nor_selected():
    documents = [
        make_prediction(*pair) for pair in [("zinc a", 0.5), ("Zinc b", 0.5), ("heparin", 0.7), ("iron", 0.99)]
    ]
    assert select_by_coverage(documents, 3, []) == [0, 2, 1]
    assert select_by_coverage(documents, 2, [make_prediction("zinc", 1)]) == [2, 0]


def test_distance_skips_a_document_with_the_same_embedding(trained):
    documents = [make_prediction(*pair) for pair in [("zinc for cough", 0.5), ("Zinc for cough", 0.6), ("asthma", 0.9)]]
    assert select_by_distance(documents, 2, load_model(trained["trials"])) == [0, 2]


def test_the_shortlist_is_bounded_and_keeps_the_best_distinct_documents():
    rng, shortlist = random.Random(0), Shortlist(5, [])
    texts = [" ".join(str(rng.random()) for _ in range(8)) for _ in range(500)]
    for index, text in [
        *enumerate(texts),
        *[(499, texts[499])] * 50,
        *((498.5, f"{texts[499]} {n}") for n in range(50)),
    ]:
        shortlist.add_candidate(Candidate(index, {"id": str(index), "text": text}))
        assert len(shortlist._buffer) < 15
    distinct, similar = shortlist.partition_candidates()
    assert [candidate.priority for candidate in distinct] == [499, 498, 497, 496, 495]
    assert {candidate.priority for candidate in similar} == {498.5}


def test_unfamiliar_text_is_selected_before_memorised_text(trained, tmp_path):
    pool = write_pool(tmp_path / "pool.jsonl", [*(document["text"] for document in TRIALS[2:5]), *UNFAMILIAR])
    assert {document["text"] for document in select_documents(trained["trials"], pool, 2)} == set(UNFAMILIAR)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_duplicates_and_labelled_documents_are_never_selected(trained, tmp_path, strategy):
    pool = write_pool(tmp_path / "pool.jsonl", [*UNFAMILIAR, UNFAMILIAR[0].upper(), " ", TRIALS[0]["text"] + "\r\n"])
    inputs, exclude = (
        [pool, write_jsonl(tmp_path / "done.jsonl", TRIALS[1:])],
        write_jsonl(tmp_path / "x.jsonl", TRIALS[:1]),
    )
    selected = select_documents(trained["trials"], inputs, 9, exclude=exclude, strategy=strategy)
    assert sorted(document["id"] for document in selected) == ["n0", "n1"] and all(map(is_prediction, selected))
    scores = score_documents(load_model(trained["trials"]).extract(selected), selected)
    assert scores["entity"]["f1"] == 100 and scores["relation"]["gold"] == scores["relation"]["predicted"]


def test_near_duplicates_are_selected_last(trained, tmp_path):
    texts = [UNFAMILIAR[1], UNFAMILIAR[1] + " in asthma", TRIALS[3]["text"]]
    selected = select_documents(trained["trials"], write_pool(tmp_path / "pool.jsonl", texts), 3)
    assert selected[1]["id"] == "n2"


@pytest.mark.parametrize(
    ("format", "name"),
    [("label-studio", "tasks.json"), ("doccano", "tasks.jsonl"), ("brat", "out"), ("jsonl", "out.jsonl")],
)
def test_each_format_keeps_the_pre_annotations_as_predictions(trained, tmp_path, format, name, capsys):
    pool, output = write_pool(tmp_path / "pool.jsonl", UNFAMILIAR), tmp_path / name
    argv = ["select", str(trained["trials"]), str(pool), "--count=2", f"--format={format}", f"--output={output}"]
    assert main(argv) == 0
    documents = list(read_documents(output))
    assert {document["text"] for document in documents} == set(UNFAMILIAR) and all(map(is_prediction, documents))
    assert score_documents(load_model(trained["trials"]).extract(documents), documents)["entity"]["f1"] == 100
    if format == "label-studio":
        assert all(task["predictions"] for task in json.loads(output.read_bytes()))
        assert "Procedure" in (tmp_path / "tasks.label-config.xml").read_text("utf-8")
    elif format == "brat":
        assert "Procedure" in (output / "annotation.conf").read_text("utf-8")
    assert main(argv) == 1 and "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--count=0"], "--count is 0"),
        (["--output=pool.jsonl", "--overwrite"], "is the input"),
        (["--output=tasks.json"], "set --format"),
        (["--exclude=pool.jsonl"], "no unlabelled document"),
        (["--exclude=missing"], "missing"),
    ],
)
def test_invalid_options_write_nothing(trained, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    write_pool(tmp_path / "pool.jsonl", UNFAMILIAR)
    assert main(["select", str(trained["trials"]), "pool.jsonl", "--count=1", "--output=out.jsonl", *options]) == 1
    assert message in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["pool.jsonl"]


def test_an_earlier_selection_is_excluded_from_a_pool_in_another_encoding(trained, tmp_path):
    pool, first = tmp_path / "pool.csv", tmp_path / "first.json"
    pool.write_text("id,note\n1,头痛咳嗽。\n2,舌红，脉弦细。\n", "gb18030")
    options = {"read_options": ReadOptions("gb18030", ("note",))}
    selected = select_documents(trained["tcm"], pool, 1, first, format="label-studio", **options)
    selected += select_documents(trained["tcm"], pool, 2, exclude=first, **options)
    assert sorted(document["id"] for document in selected) == ["1", "2"]


def test_a_document_that_a_person_found_empty_is_not_selected(trained, tmp_path):
    reviewed = mark_reviewed(make_annotated_document("Nothing to report."))
    pool = write_jsonl(tmp_path / "pool.jsonl", [reviewed, {"id": "new", "text": UNFAMILIAR[0]}])
    assert [document["id"] for document in select_documents(trained["trials"], pool, 2)] == ["new"]


def test_unsubmitted_tasks_cannot_be_marked_as_reviewed(trained, tmp_path):
    tasks, output = tmp_path / "tasks.json", tmp_path / "gold.jsonl"
    pool = write_pool(tmp_path / "pool.jsonl", UNFAMILIAR)
    select_documents(trained["trials"], pool, 2, tasks, format="label-studio")
    with pytest.raises(ClinrelError, match="nobody submitted 2 of the Label Studio tasks"):
        convert_documents(tasks, output, reviewed=True)
    assert not output.exists()
    tasks.write_text(tasks.read_text("utf-8").replace('"predictions"', '"annotations"'), "utf-8")
    assert convert_documents(tasks, output, reviewed=True) == 2
