import json
import random

import pytest
from annotated import make_annotated_document
from tiny_models import TRIALS, write_jsonl

from clinrel.commands.cli import main
from clinrel.datasets_scripts.formats.brat_writer import BratWriter
from clinrel.evaluation.leakage import hash_text, read_training_hashes, write_training_hashes
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.provenance import mark_reviewed
from clinrel.modeling.publishing import list_model_files
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.splitting import assign_folds
from clinrel.training.training_data import load_training_data, make_splits


def write_corpus(path, documents):
    if path.suffix:
        return write_jsonl(path, documents)
    with BratWriter(path) as writer:
        for document in documents:
            writer.write(document)
    return path


def load_splits(*train_data, recipe="trials", **options):
    args = FineTuningArguments.from_recipe(recipe, train_data=train_data, output_dir="out", **options)
    return make_splits(load_training_data(args), args)


def generate_documents(count, prefix="note"):
    """Documents that are no near-duplicates of each other. Each patient has four."""
    rng = random.Random(prefix)
    return [
        make_annotated_document(
            f"Zinc for cough {' '.join(str(rng.randrange(10**6)) for _ in range(12))}",
            [("Drug", "Zinc"), ("Symptom", "cough")],
            [("Treats", 1, 2)],
            document_id=f"{prefix}{index}",
            meta={"patient": f"{prefix}-patient{index // 4}"},
        )
        for index in range(count)
    ]


def add_scores(documents):
    return [{**item, "entities": [{**entity, "score": 0.9} for entity in item["entities"]]} for item in documents]


def get_ids(documents):
    return {document["id"] for document in documents}


def get_patients(documents):
    return {document["meta"]["patient"] for document in documents}


@pytest.mark.parametrize(
    "names", ["train dev test", "Train Dev Test", "training validation testing", "train.jsonl val.jsonl test.jsonl"]
)
def test_a_corpus_with_splits_keeps_them(tmp_path, names):
    parts = [TRIALS[:3], TRIALS[3:5], TRIALS[5:]]
    for name, documents in zip(names.split(), parts, strict=True):
        write_corpus(tmp_path / name, documents)
    splits = load_splits(tmp_path, test_data=tmp_path)
    assert list(map(get_ids, (splits.train, splits.dev, splits.test))) == list(map(get_ids, parts))


@pytest.mark.parametrize("recipe", ["trials", "chia"])
def test_dev_is_sampled_by_seed_and_unlabelled_text_is_excluded(tmp_path, recipe):
    corpus = write_corpus(tmp_path / "corpus", TRIALS[:4])
    (corpus / "unlabelled.txt").write_text("Zinc for cough")
    splits = load_splits(corpus, recipe=recipe)
    assert (len(splits.train), len(splits.dev)) == (3, 1)
    assert get_ids(splits.train + splits.dev) == get_ids(TRIALS[:4])
    assert load_splits(corpus, recipe=recipe) == splits
    assert len({load_splits(corpus, recipe=recipe, data_seed=seed).dev[0]["id"] for seed in range(6)}) > 1


def test_synthetic_text_is_not_dev_data_beside_real_text(tmp_path):
    splits = load_splits(write_corpus(tmp_path / "corpus", TRIALS[:4]), "starter")
    assert len(splits.train) > 100
    assert get_ids(splits.dev) < get_ids(TRIALS)
    splits = load_splits("starter", write_corpus(tmp_path / "predictions.jsonl", add_scores(TRIALS[:4])))
    assert get_ids(splits.dev) < get_ids(TRIALS) and splits.agreement_splits == {"dev"}


@pytest.mark.parametrize("seed", range(3))
def test_a_predictions_file_is_only_trained_on(tmp_path, seed):
    empty = {"id": "empty", "text": "A survey of nurses", "entities": [], "relations": []}
    predictions = [*add_scores(TRIALS[2:]), empty]
    sources = write_corpus(tmp_path / "predictions.jsonl", predictions), write_corpus(tmp_path / "corpus", TRIALS[:2])
    splits = load_splits(*sources, data_seed=seed, empty_documents="learn")
    assert get_ids(splits.dev) < get_ids(TRIALS[:2]) and not splits.agreement_splits
    assert get_ids(splits.train) > get_ids(predictions)


def test_only_corrected_or_reviewed_brat_predictions_are_dev_or_test_data(tmp_path):
    documents = add_scores(generate_documents(30))
    corpus = write_corpus(tmp_path / "corpus", [*documents[:-1], mark_reviewed(documents[-1])])
    for name in ("note0", "note1"):
        with (corpus / f"{name}.ann").open("a") as file:
            file.write("T9\tOther 5 8\tfor\n")
    gold_ids = {"note0", "note1", "note29"}
    for seed in range(4):
        splits = load_splits(corpus, data_seed=seed)
        assert get_ids(splits.dev) < gold_ids and len(splits.train + splits.dev) == 30
    splits = load_splits(write_corpus(tmp_path / "other", TRIALS), eval_data=corpus, test_data=corpus)
    assert get_ids(splits.dev) == get_ids(splits.test) == gold_ids and not splits.agreement_splits


def test_scores_against_predictions_are_reported_as_agreement(train_command, tmp_path, capsys):
    dev, model = write_corpus(tmp_path / "dev", add_scores(TRIALS[3:4])), tmp_path / "model"
    assert main(train_command("trials", model, "--eval_data", dev, "--max_steps=1")) == 0
    results, card = json.loads((model / "results.json").read_bytes()), (model / "README.md").read_text("utf-8")
    assert not results["scores"] and "relation" in results["agreement"]["dev"]
    assert "agreement with that model, not accuracy" in card and "model-index" not in card
    assert "agreement with that model, not accuracy" in capsys.readouterr().out


def test_near_duplicates_of_dev_and_test_are_excluded_from_training(tmp_path, caplog):
    documents = generate_documents(20)
    copies = [{**item, "id": "copy", "text": item["text"] + " Follow-up."} for item in documents[:2]]
    paths = [write_corpus(tmp_path / f"{index}.jsonl", [item]) for index, item in enumerate([*documents[:2], *copies])]
    train = write_corpus(tmp_path / "train.jsonl", documents[2:])
    splits = load_splits(train, *paths[2:], eval_data=paths[0], test_data=paths[1])
    assert get_ids(splits.train) == get_ids(documents[2:]) and "Excluded 2 training documents" in caplog.text
    extra = [{**item, "id": f"copy-{item['id']}"} for item in add_scores(documents[2:])]
    splits = load_splits(train, write_corpus(tmp_path / "extra.jsonl", extra))
    assert len(splits.train) == 2 * (18 - len(splits.dev))
    assert {item["text"] for item in splits.train}.isdisjoint(item["text"] for item in splits.dev)


def test_dev_data_that_is_the_training_data_is_reported_as_such(trained):
    assert json.loads((trained["trials"] / "results.json").read_bytes())["trained_splits"] == ["dev"]
    assert "The model was trained on this data" in (trained["trials"] / "README.md").read_text("utf-8")


def test_test_data_that_selected_the_checkpoint_is_reported(tmp_path, caplog):
    dev = write_corpus(tmp_path / "dev.jsonl", TRIALS[:1])
    load_splits(write_corpus(tmp_path / "corpus", TRIALS[2:]), eval_data=dev, test_data=dev)
    assert "1 test documents overlap the dev data" in caplog.text


def test_training_documents_of_init_from_are_never_scored(tmp_path):
    old, new, model = generate_documents(30, "old"), generate_documents(10, "new"), tmp_path / "model"
    write_training_hashes(model, [hash_text("\ufeff" + item["text"].upper() + "\r\n") for item in old])
    corpus, old_corpus = write_corpus(tmp_path / "all.jsonl", old + new), write_corpus(tmp_path / "old.jsonl", old)
    splits = load_splits(corpus, init_from=model)
    assert len(splits.dev) == 5 and get_ids(splits.dev) < get_ids(new) and get_ids(splits.train) > get_ids(old)
    splits = load_splits(old_corpus, init_from=model, eval_data=corpus, test_data=corpus)
    assert get_ids(splits.dev) == get_ids(splits.test) == get_ids(new)
    with pytest.raises(ClinrelError, match="was trained on them"):
        load_splits(old_corpus, init_from=model)
    with pytest.raises(ClinrelError, match="was trained on every dev document"):
        load_splits(corpus, init_from=model, eval_data=old_corpus)


def test_training_hashes_are_inherited_and_never_pushed(trained, train_command, tmp_path):
    documents, model = generate_documents(3), tmp_path / "model"
    train, dev = write_corpus(tmp_path / "train", documents[:2]), write_corpus(tmp_path / "dev", documents[2:])
    options = ["--init_from", trained["trials"], "--train_data", train, "--eval_data", dev, "--max_steps=1"]
    assert main(train_command("trials", model, *options)) == 0
    assert read_training_hashes(model) == {hash_text(item["text"]) for item in TRIALS + documents[:2]}
    digest = hash_text(documents[0]["text"]).encode()
    assert not any(digest in path.read_bytes() for path in list_model_files(model).values())


@pytest.mark.parametrize("seed", range(3))
def test_no_split_divides_a_group(tmp_path, seed):
    documents = generate_documents(42)
    corpus, test = write_corpus(tmp_path / "a.jsonl", documents[1:]), write_corpus(tmp_path / "b.jsonl", documents[:1])
    splits = load_splits(corpus, test_data=test, group_column="patient", data_seed=seed)
    patients = list(map(get_patients, (splits.train, splits.dev, splits.test)))
    assert all(patients) and sum(map(len, patients)) == len(set.union(*patients)) == 11
    folds = assign_folds(documents, 3, seed, "patient")
    assert sum(len(get_patients(fold)) for fold in folds) == 11 and sorted(map(len, folds)) == [12, 14, 16]


def test_groups_come_from_a_field_or_from_brat_directories(tmp_path):
    documents = generate_documents(20)
    rows = [{key: value for key, value in item.items() if key != "meta"} | item["meta"] for item in documents]
    (tmp_path / "flat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    splits = load_splits(tmp_path / "flat.jsonl", group_column="patient")
    assert (len(splits.dev), len(get_patients(splits.dev))) == (4, 1)
    for index in range(5):
        write_corpus(tmp_path / "brat" / f"patient{index}", documents[4 * index : 4 * index + 4])
    splits = load_splits(tmp_path / "brat", group_column="directory")
    assert (len(splits.dev), len({item["id"].partition("/")[0] for item in splits.dev})) == (4, 1)


def test_a_missing_group_value_is_an_error(tmp_path):
    documents = generate_documents(8)
    documents[5]["meta"]["patient"] = ""
    with pytest.raises(ClinrelError, match=r"1 documents have no value for patient.*note5"):
        load_splits(write_corpus(tmp_path / "corpus.jsonl", documents), group_column="patient")


def test_folds_keep_near_duplicates_together():
    documents = generate_documents(10)
    copies = [{**item, "id": f"{item['id']}-copy", "text": item["text"] + " Follow-up."} for item in documents]
    for fold in assign_folds(documents + copies, 5, 0, None):
        assert (len(fold), len({item["id"].removesuffix("-copy") for item in fold})) == (4, 2)
    with pytest.raises(ClinrelError, match="only 10 distinct"):
        assign_folds(documents * 2, 11, 0, None)


def test_unlabeled_data_excludes_labelled_text_and_is_bounded(tmp_path):
    documents, pool = generate_documents(10), generate_documents(20, "pool")
    corpus, unlabeled = (
        write_corpus(tmp_path / "a.jsonl", documents),
        write_corpus(tmp_path / "b.jsonl", documents + pool),
    )
    splits = load_splits(corpus, unlabeled_data=unlabeled)
    assert get_ids(splits.unlabeled) == get_ids(pool) and not any("entities" in item for item in splits.unlabeled)
    assert len(load_splits(corpus, unlabeled_data=unlabeled, max_unlabeled_documents=8).unlabeled) <= 8


@pytest.mark.parametrize("name", ["labelled.jsonl", "brat"])
def test_the_read_options_of_unlabeled_data_do_not_apply_to_an_export(tmp_path, name):
    documents = [{**document, "text": document["text"] + " 头痛。"} for document in generate_documents(8)]
    (tmp_path / "pool.csv").write_text("visit,记录\n7,咳嗽三天无发热\n", "gb18030")
    options = {"encoding": "gb18030", "text_column": "记录", "id_column": "visit"}
    splits = load_splits(write_corpus(tmp_path / name, documents), unlabeled_data=tmp_path / "pool.csv", **options)
    assert {item["text"] for item in splits.train + splits.dev} == {item["text"] for item in documents}
    assert splits.unlabeled == [{"id": "7", "text": "咳嗽三天无发热"}]


def test_unlabeled_data_without_the_group_column_is_rejected(tmp_path):
    corpus = write_jsonl(tmp_path / "labelled.jsonl", generate_documents(12))
    (tmp_path / "note.txt").write_text("Heparin for asthma")
    with pytest.raises(ClinrelError, match=r"note\.txt: 1 documents have no value for patient"):
        load_splits(corpus, unlabeled_data=tmp_path / "note.txt", group_column="patient")
