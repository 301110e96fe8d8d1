import json
import os
import random

import pytest

from clinrel.datasets_scripts.builders import FEATURES, load_corpus_dataset
from clinrel.datasets_scripts.corpora.loading import filter_entity_types, load_corpus
from clinrel.datasets_scripts.corpora.splits import find_near_duplicates, split_dev
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.parsing import parse_document
from clinrel.modeling.provenance import mark_prediction

ANN = "T1\tDrug 0 7\taspirin\nT2\tDisease 12 16\tgout\nR1\tTreats Arg1:T2 Arg2:T1\n"


def write_corpus(directory, **annotations):
    directory.mkdir(parents=True, exist_ok=True)
    for name, ann in annotations.items():
        (directory / f"{name}.txt").write_text("aspirin for gout")
        if ann is not None:
            (directory / f"{name}.ann").write_text(ann)
    return [directory]


def list_ids(documents):
    return [document["id"] for document in documents]


def test_issues_stop_loading_unless_skipped(tmp_path, caplog):
    corpus = write_corpus(tmp_path, a=ANN + "invalid", b="T1\tX 1 3\tno", c=None, d=ANN)
    with pytest.raises(ClinrelError, match=r"(?s)2 validation issues.*skip_invalid.*a\.ann:4.*b\.ann:1"):
        load_corpus(corpus)
    assert list_ids(load_corpus(corpus, skip_invalid=True)) == ["a", "d"]
    assert all(words in caplog.text for words in ("a.ann:4", "b.ann:1", "1 unlabelled"))


def test_one_empty_ann_file_needs_a_decision(tmp_path):
    corpus = write_corpus(tmp_path, **{f"n{index}": ANN for index in range(19)}, empty="")
    with pytest.raises(ClinrelError, match=r'1 of 20 documents.*`empty="skip"`'):
        load_corpus(corpus)
    assert [len(load_corpus(corpus, empty=choice)) for choice in ("skip", "learn")] == [19, 20]


def test_explicit_negative_examples_need_a_decision_only_above_a_quarter(tmp_path):
    labelled = {"id": "a", "text": "gout", "entities": [{"type": "Disease", "offsets": [[0, 4]]}]}
    negative = {"id": "b", "text": "none", "entities": []}
    path = tmp_path / "corpus.jsonl"
    path.write_text("\n".join(map(json.dumps, [labelled] * 3 + [negative])))
    assert len(load_corpus(path)) == 4
    path.write_text("\n".join(map(json.dumps, [labelled] * 3 + [negative] * 2)))
    with pytest.raises(ClinrelError, match="40%"):
        load_corpus(path)


@pytest.mark.parametrize(
    ("files", "message"), [({}, "no supported file"), ({"a": None}, "no labels"), ({"a": ""}, "label some")]
)
def test_a_corpus_without_labels(tmp_path, files, message):
    with pytest.raises(ClinrelError, match=message):
        load_corpus(write_corpus(tmp_path, **files))


def test_duplicates_merge_and_types_can_be_chosen(tmp_path):
    twice = "T3\tDrug 0 7\taspirin\nA1\tNegated T3\nR2\tTreats Arg1:T2 Arg2:T3\nR3\tCauses Arg1:T3 Arg2:T2\n"
    [document] = load_corpus(write_corpus(tmp_path, a=ANN + twice))
    assert [tuple(r.values()) for r in document["relations"]] == [("Treats", "T2", "T1"), ("Causes", "T1", "T2")]
    assert [len(entity["attributes"]) for entity in document["entities"]] == [1, 0]
    assert filter_entity_types([document], ["Drug"]) == [
        document | {"entities": document["entities"][:1], "relations": []}
    ]


def generate_visits(vocabulary, joiner):
    """Three notes for each of 40 patients: a first, one with a word changed, and one with much added."""
    rng = random.Random(0)
    for patient in range(40):
        words = rng.choices(vocabulary, k=60)
        notes = (words, [*words[:30], "x", *words[31:]], words + rng.choices(vocabulary, k=90))
        yield from ({"id": f"{patient}-{n}", "text": joiner.join(note)} for n, note in enumerate(notes))


@pytest.mark.parametrize(
    "documents",
    [
        list(generate_visits([f"w{n}" for n in range(300)], " ")),
        list(generate_visits([chr(0x4E00 + n) for n in range(300)], "")),
    ],
)
def test_return_visits_stay_in_one_split(documents):
    train, dev = split_dev(documents, 0.2, seed=1)
    assert (len(train), len(dev)) == (96, 24)
    assert not {i.split("-")[0] for i in list_ids(train)} & {i.split("-")[0] for i in list_ids(dev)}
    assert split_dev(documents[::-1], 0.2, seed=1) == (train, dev) != split_dev(documents, 0.2, seed=2)
    assert find_near_duplicates(train, dev) == []
    assert find_near_duplicates(documents[::3], documents[1::3]) == sorted((f"{n}-0", f"{n}-1") for n in range(40))


def test_a_templated_corpus_splits_with_a_warning_and_copies_do_not(caplog):
    form = " ".join(f"w{n}" for n in range(40))
    assert len(split_dev([{"id": str(n), "text": f"{form} {n}"} for n in range(50)], 0.1, 0)[1]) == 5
    assert "resemble" in caplog.text
    with pytest.raises(ClinrelError, match="two different documents"):
        split_dev([{"id": str(n), "text": form} for n in range(50)], 0.1, 0)


def test_a_dataset_has_the_splits_and_follows_an_edit(tmp_path):
    write_corpus(tmp_path / "corpus" / "train", a=ANN, b=ANN)
    write_corpus(tmp_path / "corpus" / "dev", c=ANN)
    write_corpus(tmp_path / "corpus" / "test")
    dataset = load_corpus_dataset(tmp_path / "corpus", cache_dir=tmp_path)
    assert {name: list(split["id"]) for name, split in dataset.items()} == {"train": ["a", "b"], "dev": ["c"]}
    assert dataset["dev"].features == FEATURES
    write_corpus(tmp_path / "corpus" / "dev", c=ANN.replace("Drug", "Pill"))
    assert load_corpus_dataset(tmp_path / "corpus", cache_dir=tmp_path)["dev"][0]["entities"][0]["type"] == "Pill"
    assert os.name == "nt" or (tmp_path / "clinrel").stat().st_mode & 0o077 == 0


def test_a_row_is_the_document(tmp_path):
    entity = {"type": "症状", "offsets": [[1, 2]], "score": 0.9, "attributes": [{"name": "Negated"}]}
    finding = {"text": "痛", "symptom": "痛", "status": "absent", "entities": ["T1"], "term": "疼痛", "change": None}
    document = parse_document({"text": "无痛", "entities": [entity], "findings": [finding], "meta": {"床": "07"}}, "a")
    (tmp_path / "a.jsonl").write_text(serialize_document(document), "utf-8")
    [row] = load_corpus_dataset(tmp_path / "a.jsonl", cache_dir=tmp_path)["train"]
    assert parse_document(row, row["id"]) == mark_prediction(document)
