import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from tiny_models import CORPORA, NOTES, TRIALS, split_scores
from transformers.pipelines.pt_utils import KeyDataset

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.inference.loading import load_model
from clinrel.linking.terms import add_terms
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.extraction import Extractor

WITHOUT_CLINREL = """
import json, sys
sys.modules["clinrel"] = None
from transformers import AutoConfig, AutoModel, pipeline
results = []
for directory, copy, texts in json.loads(sys.argv[1]):
    model = AutoModel.from_pretrained(directory, trust_remote_code=True)
    model.save_pretrained(copy)
    extract = pipeline("clinical-relation-extraction", model=copy, trust_remote_code=True)
    extract_with_object = pipeline("clinical-relation-extraction", model=model)
    config = AutoConfig.from_pretrained(copy, trust_remote_code=True)
    assert type(AutoModel.from_config(config, trust_remote_code=True)).__name__ == type(model).__name__
    results.append([model.extract(texts), extract(texts), extract_with_object(texts[0])])
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def models(trained):
    return {recipe: load_model(directory) for recipe, directory in trained.items()}


@contextmanager
def record_batch_sizes(model):
    sizes = []
    with model.encoder.register_forward_hook(lambda module, args, output: sizes.append(len(output[0]))):
        yield sizes


def list_triples(document):
    texts = {entity["id"]: entity["text"] for entity in document["entities"]}
    return sorted((texts[item["head"]], item["type"], texts[item["tail"]]) for item in document["relations"])


def test_a_process_without_clinrel_predicts_the_same(trained, models, tmp_path):
    jobs = [(str(trained[name]), str(tmp_path / name), [d["text"] for d in CORPORA[name]]) for name in CORPORA]
    environment = os.environ | {"HF_HOME": str(tmp_path / "cache")}
    process = subprocess.run(
        [sys.executable, "-c", WITHOUT_CLINREL, json.dumps(jobs)], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    for model, (_, _, texts), result in zip(models.values(), jobs, json.loads(process.stdout), strict=True):
        # Terms are added by the installed package.
        with_terms = [list(add_terms(documents)) for documents in result]
        assert with_terms == [model.extract(texts), model.extract(texts), model.extract(texts[:1])]
        assert result[2]["relations"]


def test_the_result_has_the_shape_of_the_input(models):
    extract = models["tcm"].extract
    assert extract("") == {"id": "0", "text": "", "entities": [], "relations": [], "findings": []}
    assert extract([]) == []
    results = extract([" \n", {"id": "007", "text": NOTES[0]["text"], "meta": {"ward": 3}}])
    assert [(result["id"], result.get("meta")) for result in results] == [("0", None), ("007", {"ward": 3})]
    assert [(f["text"], f["status"], f["section"]) for f in results[1]["findings"]] == [
        ("头痛", "present", "主诉"),
        ("身痛", "present", "主诉"),
        ("发热", "absent", "主诉"),
    ]
    assert extract(KeyDataset([{"note": "舌红"}], "note")) == [extract("舌红")]
    assert next(extract(text for text in ["舌红"]))["text"] == "舌红"


def test_long_text_is_not_truncated(models):
    model, note = models["tcm"], NOTES[3]
    model.config.window_tokens, original = 1, model.config.window_tokens
    try:
        assert list_triples(model.extract(note["text"] * 500)) == sorted(list_triples(note) * 500)
    finally:
        model.config.window_tokens = original
    unpunctuated = "舌红，脉弦细，" * 200
    assert model.extract(unpunctuated)["entities"][-1]["offsets"][0][1] > len(unpunctuated) - 7


@pytest.mark.parametrize("prefix", ["🦠🦠\n", "\ufeff", "e\u0301\u200b ＣＴ [SEP]\r\n", "\ud800 \x00\n"])
def test_offsets_count_code_points(models, prefix):
    document = models["tcm"].extract(prefix + NOTES[3]["text"])
    assert any(entity["offsets"] == [[len(prefix) + 3, len(prefix) + 4]] for entity in document["entities"])
    assert all(document["text"][slice(*entity["offsets"][0])] == entity["text"] for entity in document["entities"])


@pytest.mark.parametrize("recipe", CORPORA)
def test_given_entities_are_preserved(models, recipe):
    for gold in CORPORA[recipe]:
        result = models[recipe].extract({**gold, "relations": []}, given_entities=True)
        assert result["entities"] == gold["entities"]
        assert list_triples(result) == list_triples(gold)


def test_with_given_entities_only_windows_that_could_hold_a_result_are_encoded(models):
    def count_windows(model, marked):
        document = parse_markup("d", marked)
        with record_batch_sizes(model) as batch_sizes:
            result = model.extract(document, given_entities=True)
        assert [entity["text"] for entity in result["entities"]] == [entity["text"] for entity in document["entities"]]
        return sum(batch_sizes)

    assert count_windows(models["trials"], "{Zinc|Dr} for {cough|Sy}.") == 1
    assert count_windows(models["trials"], "{Zinc|Dr} and {heparin|Dr}. {Fever|Sy} is common.") == 0
    assert count_windows(models["tcm"], "无{发热|s}。") == 1  # it may be negated
    assert count_windows(models["tcm"], "二便调。") == 0


def test_a_given_entity_may_lie_inside_a_token_or_take_in_a_space(models):
    entities = [{"type": "Drug", "offsets": [[0, 3]]}, {"type": "Symptom", "offsets": [[8, 15]]}]
    result = models["trials"].extract(
        {"text": "Zinc for cough ", "entities": entities}, given_entities=True, threshold=0
    )
    assert list_triples(result) == [(" cough ", "Symptom_Drug", "Zin")]


def test_the_threshold_can_be_overridden(models):
    text = TRIALS[4]["text"]
    assert list_triples(models["trials"].extract(text)) == []
    assert list_triples(models["trials"].extract(text, threshold=0)) == [("Asthma", "Disease_Drug", "zinc")]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {}, "neither a string"),
        (["a", 1.5], {}, "input 1 is neither"),
        ("a", {"threshold": 50}, "between 0 and 1"),
        ("a", {"treshold": 0.5}, "unknown option treshold"),
        ("a", {"given_entities": True}, "has no entities"),
        ({"text": "a", "entities": [{"type": "Gene", "offsets": [[0, 1]]}]}, {"given_entities": True}, "type Gene"),
        ({"text": "a", "entities": [{"type": "Drug", "offsets": [[0, 9]]}]}, {"given_entities": True}, "mark no span"),
    ],
)
def test_bad_input_is_named(models, inputs, options, message):
    with pytest.raises(ClinrelError, match=message):
        models["trials"].extract(inputs, **options)


def test_text_in_another_language_is_reported_without_being_quoted(models, caplog):
    models["trials"].extract({"id": "n7", "text": "患者自述夜间盗出冷水"})
    assert "document n7 is unknown to the model's tokenizer" in caplog.text
    assert "患者" not in caplog.text


def test_batch_is_halved_when_out_of_memory(models):
    def raise_on_large_batch(module, args, kwargs):
        if len(kwargs["input_ids"]) > 2:
            raise RuntimeError("CUDA out of memory")

    with models["tcm"].encoder.register_forward_pre_hook(raise_on_large_batch, with_kwargs=True):
        assert list(map(list_triples, models["tcm"].extract(NOTES))) == list(map(list_triples, NOTES))


def test_repeated_window_is_encoded_once(models):
    texts = [TRIALS[2]["text"], "\n" + TRIALS[2]["text"], TRIALS[2]["text"].upper()]
    with record_batch_sizes(models["trials"]) as batch_sizes:
        results = models["trials"].extract(texts * 20)
    assert sum(batch_sizes) == 2  # the upper-case text has the same tokens, but other word shapes
    assert all(list_triples(result) == list_triples(TRIALS[2]) for result in results[0::3] + results[1::3])
    assert results[1]["entities"][0]["offsets"] == [[1, 5]]


@pytest.mark.parametrize("recipe", CORPORA)
def test_heads_run_on_a_bounded_number_of_pairs(models, recipe, monkeypatch):
    model, types = models[recipe], next(iter(models[recipe].schema.relations.values()))[0]
    documents = [
        {
            "text": "a " * count,
            "entities": [{"type": types[index % 2], "offsets": [[2 * index, 2 * index + 1]]} for index in range(count)],
        }
        for count in (40, 38, 36)
    ]
    expected, expected_scores = split_scores(model.extract(documents, given_entities=True, threshold=0))
    monkeypatch.setattr("clinrel.modeling.backend.CPU_BATCH_TOKENS", 128)
    monkeypatch.setattr("clinrel.modeling.prediction.PAIRS_PER_BATCH_TOKEN", 1)
    monkeypatch.setattr("clinrel.modeling.prediction.CELLS_PER_BATCH_TOKEN", 25)
    sizes = []
    with model.relation_head.register_forward_pre_hook(lambda _, args: sizes.append(args[3].window.shape[0])):
        actual, scores = split_scores(model.extract(documents, given_entities=True, threshold=0))
    assert sum(sizes) > 1000 and max(sizes) <= 128
    assert actual == expected
    assert scores == pytest.approx(expected_scores, abs=2e-4)


@pytest.mark.parametrize("recipe", CORPORA)
def test_interleaved_batches_give_the_same_documents_in_order(models, recipe, monkeypatch):
    model, documents = models[recipe], CORPORA[recipe] * 3
    monkeypatch.setattr("clinrel.modeling.extraction.CHUNK_CHARACTERS", 200)
    monkeypatch.setattr("clinrel.modeling.extraction.ACCELERATOR_CHUNK_SCALE", 1)
    expected = model.extract(documents, batch_tokens=16)
    extractor = Extractor(model, batch_tokens=16)
    extractor.backend.is_asynchronous = True
    assert list(extractor(documents)) == expected


def test_pandas_index_becomes_ids_and_missing_values_are_empty(models):
    extract, text = models["trials"].extract, TRIALS[2]["text"]
    index = ["a", 7, "c", "d"]
    for dtype in (object, "string", "str"):
        series = pd.Series([text, None, float("nan"), pd.NA], index, dtype)
        results = extract(series)
        assert [(result["id"], result["text"]) for result in results] == [("a", text), ("7", ""), ("c", ""), ("d", "")]
        assert list_triples(results[0]) == list_triples(TRIALS[2])
    assert extract(series.to_frame("note")) == extract(pd.DataFrame({"age": 1, "text": series})) == results
    frame = pd.DataFrame({"age": 1, "note": series})
    assert extract(frame, text_column="note") == results
    assert [result["text"] for result in extract(series.tolist())] == [text, "", "", ""]
    with pytest.raises(ClinrelError, match="`text_column`"):
        extract(frame)
    with pytest.raises(ClinrelError, match="input 0 is neither"):
        extract(frame["age"])


def test_given_entities_from_parquet_keep_their_concepts(models, tmp_path):
    concepts = [{"id": "C1", "name": "Zinc", "score": 0.5}]
    entities = [entity | {"concepts": concepts} for entity in TRIALS[2]["entities"]]
    pd.DataFrame([{"text": TRIALS[2]["text"], "entities": entities}]).to_parquet(tmp_path / "notes.parquet")
    [result] = models["trials"].extract(pd.read_parquet(tmp_path / "notes.parquet"), given_entities=True)
    assert result["entities"] == entities
