"""Standard transformers calls on both models."""

import os
import stat

import numpy as np
import pytest
import torch
from tiny_models import CORPORA, TRIALS, split_scores
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoModel, PreTrainedTokenizerFast, Trainer, TrainingArguments, pipeline

from clinrel.inference.loading import load_model
from clinrel.modeling.batches import WindowCollator
from clinrel.modeling.configuration import TASK
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.models import BertForMultiHeadJointRE, MPNetForClinicalRelation


@pytest.fixture(params=CORPORA)
def recipe(request):
    return request.param


@pytest.fixture
def model(trained, recipe):
    return {"trials": MPNetForClinicalRelation, "tcm": BertForMultiHeadJointRE}[recipe].from_pretrained(trained[recipe])


def test_trainer_predicts_and_evaluates_batches_of_different_shapes(model, recipe, tmp_path):
    def compute_metrics(prediction):
        is_word = prediction.label_ids != -100
        return {"accuracy": (prediction.predictions.argmax(3) == prediction.label_ids)[is_word].mean()}

    collator = WindowCollator(model.config, model.tokenizer)
    windows = collator.windows(CORPORA[recipe])
    args = TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, per_device_eval_batch_size=1)
    trainer = Trainer(model, args, data_collator=collator, compute_metrics=compute_metrics)
    metrics = trainer.evaluate(windows)
    assert 0 < metrics["eval_loss"] < 1 and metrics["eval_accuracy"] > 0.95
    assert trainer.predict(windows).predictions.shape[:2] == (len(windows), max(len(item.words) for item in windows))

    trainer = Trainer(model, args, data_collator=collator)
    _, relation_logits, pairs = trainer.predict(windows, ignore_keys=["word_states"]).predictions
    assert relation_logits.shape[:2] == pairs.shape[:2] and np.isfinite(relation_logits).all()
    for window, window_pairs in zip(windows, pairs.tolist(), strict=True):
        assert all([head, tail] in window_pairs for head, tail, _ in window.relations)


def test_pipeline_takes_a_model_object(model, recipe, tmp_path):
    extract = pipeline(TASK, model=model, threshold=0.0, device="cpu", batch_size=4)
    assert extract(CORPORA[recipe]) == model.extract(CORPORA[recipe], threshold=0.0)
    assert extract(CORPORA[recipe], threshold=1.0) == model.extract(CORPORA[recipe], threshold=1.0)
    extract.save_pretrained(tmp_path)
    assert type(model).from_pretrained(tmp_path).extract(CORPORA[recipe]) == model.extract(CORPORA[recipe])


def test_pipeline_tokenizes_in_worker_processes(trained, monkeypatch):
    monkeypatch.setattr("clinrel.modeling.extraction.CHUNK_CHARACTERS", 100)
    model = load_model(trained["trials"], device="cpu")
    extract, expected = pipeline(TASK, model=model, device="cpu", num_workers=1), model.extract(TRIALS)
    assert extract(TRIALS[0], num_workers=2) == expected[0]
    results = extract((item for item in [*TRIALS * 2, {"id": "n9", "text": "a"}]), given_entities=True)
    assert [next(results)["entities"] for _ in TRIALS] == [document["entities"] for document in TRIALS]
    with pytest.raises(ClinrelError, match=r"^document n9 has no entities"):
        list(results)


def test_resized_embeddings_are_saved(model, recipe, tmp_path):
    expected = model.extract(CORPORA[recipe])
    model.tokenizer.add_tokens(["瘰"])
    assert model.resize_token_embeddings(len(model.tokenizer)).num_embeddings == len(model.tokenizer)
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    assert loaded.extract(CORPORA[recipe]) == expected
    assert loaded.extract("瘰") == model.extract("瘰")


def test_auto_model_builds_from_config(model, recipe):
    new_model = AutoModel.from_config(model.config)
    assert type(new_model) is type(model)
    with pytest.raises(ClinrelError, match=r"model\.tokenizer"):
        new_model.extract("a")
    new_model.load_state_dict(model.state_dict())
    assert new_model.extract(CORPORA[recipe], tokenizer=model.tokenizer) == model.extract(CORPORA[recipe])


@pytest.mark.parametrize("device_map", ["auto", "cpu", "encoder", "relation_head", "tagger", "reader"])
def test_device_map_gives_the_same_result(model, trained, recipe, device_map, tmp_path):
    names = [name for name, _ in model.named_children()]
    if device_map in names:
        device_map = dict.fromkeys(names, "cpu") | {device_map: "disk"}
    loaded = type(model).from_pretrained(trained[recipe], device_map=device_map, offload_folder=tmp_path)
    if device_map == "auto":
        assert pipeline(TASK, model=loaded)("Zinc")["text"] == "Zinc"
    actual, scores = split_scores(loaded.extract(CORPORA[recipe]))
    expected, expected_scores = split_scores(model.extract(CORPORA[recipe]))
    assert actual == expected
    assert scores == pytest.approx(expected_scores, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, "float16"])
def test_dtype_applies_to_the_encoder_only(model, trained, recipe, dtype):
    loaded = type(model).from_pretrained(trained[recipe], dtype=dtype)
    for name, weight in loaded.state_dict().items():
        assert weight.element_size() == 2 if name.startswith("encoder.") else weight.equal(model.state_dict()[name])
    assert split_scores(loaded.extract(CORPORA[recipe]))[0] == split_scores(model.extract(CORPORA[recipe]))[0]


def test_attention_implementation_reaches_the_encoder(trained):
    model = BertForMultiHeadJointRE.from_pretrained(trained["tcm"], attn_implementation="eager")
    assert model.encoder(torch.tensor([[2, 3]]), output_attentions=True).attentions[0].shape == (1, 2, 2, 2)


def test_byte_level_bpe_sentences_keep_their_space(trained):
    text, bpe = "Zinc for cough. Fever is common.\nHeparin too.", ByteLevelBPETokenizer()
    bpe.train_from_iterator([text.replace("\n", " ")] * 2, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(bpe.to_str()))
    collator = WindowCollator(load_model(trained["trials"], device="cpu").config, tokenizer)
    [window] = collator.windows([{"id": "1", "text": text}], with_labels=False)
    assert window.token_ids == tokenizer(text.replace("\n", " "))["input_ids"]
    word_tokens = [tokenizer.decode(window.token_ids[start:end]).strip() for start, end in window.word_tokens]
    assert word_tokens == [text[start:end] for start, end in window.words]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_weights_get_the_mode_of_the_config(model, tmp_path, umask):
    previous = os.umask(umask)
    try:
        model.save_pretrained(tmp_path, max_shard_size="50KB" if umask == 0o022 else "1GB")
    finally:
        os.umask(previous)
    paths = [tmp_path / "config.json", *tmp_path.glob("*.safetensors")]
    assert len(paths) > 1 and {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o666 & ~umask}
