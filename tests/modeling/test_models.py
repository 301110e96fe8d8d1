import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import CORPORA, NOTES, TRIALS, split_scores
from transformers import Trainer, TrainingArguments

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.evaluation.evaluator import Evaluation
from clinrel.inference.loading import load_encoder, load_model
from clinrel.modeling.batches import WindowCollator
from clinrel.modeling.documents import ClinrelError, make_entity
from clinrel.modeling.models import MODEL_CLASSES
from clinrel.modeling.schema import Schema

SMALL = {"state_size": 32, "pair_size": 32, "dropout": 0.0}
each_recipe = pytest.mark.parametrize("recipe", CORPORA)
each_class = pytest.mark.parametrize("model_class", MODEL_CLASSES)


def create_model(model_class, encoder, documents, **settings):
    torch.manual_seed(0)
    return model_class.from_encoder(*load_encoder(str(encoder)), Schema.from_corpus(documents), **SMALL | settings)


@each_recipe
def test_each_model_learns_its_corpus(trained, recipe):
    scores = Evaluation.run(load_model(trained[recipe]), CORPORA[recipe]).compute_scores()
    kinds = {"entity", "relation"} | ({"attribute", "attribute_on_found", "finding"} if recipe == "tcm" else set())
    assert {kind: score["f1"] for kind, score in scores.items()} == dict.fromkeys(kinds, 100.0)


@each_class
def test_trainer_fits_nested_discontinuous_and_cross_sentence_labels(model_class, encoders, tmp_path):
    text = "viral or mild pneumonia. We test zinc."
    spans = [("Disease", (0, 5), (14, 23)), ("Disease", (9, 23)), ("Grade", (9, 13)), ("Drug", (33, 37))]
    entities = [make_entity(f"T{n}", kind, offsets, text) for n, (kind, *offsets) in enumerate(spans)]
    entities[0]["attributes"] = [{"name": "Certainty", "value": "low"}]
    entities[1]["attributes"] = [{"name": "Certainty", "value": "high"}, {"name": "Negated", "value": "true"}]
    relations = [{"type": "treated", "head": "T0", "tail": "T3"}, {"type": "graded", "head": "T1", "tail": "T2"}]
    corpus = [
        {"id": "a", "text": text, "entities": entities, "relations": relations},
        parse_markup("b", "We test nothing."),
    ]
    model = create_model(model_class, encoders["tcm"], corpus)
    collator = WindowCollator(model.config, model.tokenizer)
    args = TrainingArguments(tmp_path, max_steps=70, learning_rate=1e-2, use_cpu=True, disable_tqdm=True)
    trainer = Trainer(model, args, data_collator=collator, train_dataset=collator.windows(corpus))
    trainer.train()
    assert trainer.evaluate(collator.windows(corpus))["eval_loss"] < 0.5
    trainer.save_model()
    scores = Evaluation.run(load_model(tmp_path), corpus).compute_scores()
    assert [scores[kind]["f1"] for kind in ("entity", "relation", "attribute")] == [100, 100, 100]


@each_class
@pytest.mark.parametrize("given", [False, True])
def test_a_result_does_not_depend_on_its_batch(model_class, encoders, given):
    corpus = TRIALS + NOTES
    model = create_model(model_class, encoders["trials"], corpus).eval()
    options = {"given_entities": given, "threshold": 0.0}
    together, scores = split_scores(model.extract(corpus, **options))
    alone, alone_scores = split_scores(model.extract(corpus, batch_tokens=1, **options))
    assert together == alone
    assert len(scores) > 10
    assert scores == pytest.approx(alone_scores, abs=2e-4)


def test_another_sentence_changes_a_score_through_the_sentence_attention(encoders):
    model = create_model(MODEL_CLASSES[0], encoders["trials"], TRIALS).eval()
    collator = WindowCollator(model.config, model.tokenizer)
    batch = collator(collator.windows([parse_markup("d", "{Zinc|Dr1} for {cough|Sy>1}. We test nothing.")]))
    before = model(**batch).relation_logits
    # Only the attention's input for the second sentence changes.
    model.relation_head.attention.register_forward_pre_hook(
        lambda _, args: (torch.where(args[1].unsqueeze(2) == 1, 3.0, args[0]), *args[1:])
    )
    assert (model(**batch).relation_logits - before).abs().max() > 1e-4


@each_class
def test_new_heads_are_initialised_and_the_encoder_is_kept(model_class, encoders):
    torch.use_deterministic_algorithms(True)  # fills fresh memory with NaN
    try:
        model = create_model(model_class, encoders["tcm"], NOTES)
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    original = load_encoder(str(encoders["tcm"]))[0].state_dict()
    assert all(torch.equal(weight, original[name]) for name, weight in model.encoder.state_dict().items())


@each_class
def test_saving_and_loading_changes_nothing(model_class, encoders, tmp_path):
    model = create_model(model_class, shutil.copytree(encoders["tcm"], tmp_path / "encoder"), TRIALS + NOTES)
    model.save_pretrained(tmp_path / "model")
    shutil.rmtree(tmp_path / "encoder")
    options = {"given_entities": True, "threshold": 0.0}
    assert load_model(tmp_path / "model").extract(TRIALS + NOTES, **options) == model.extract(TRIALS + NOTES, **options)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_invalid_checkpoints_are_rejected(trained, encoders, tmp_path):
    directory = shutil.copytree(trained["tcm"], tmp_path / "model")
    config = json.loads((directory / "config.json").read_bytes())
    (directory / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(ClinrelError, match=r"format 99.*upgrade clinrel"):
        load_model(directory)
    (directory / "config.json").write_text(json.dumps(config))
    torch.save(load_model(directory).state_dict(), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    with pytest.raises(ClinrelError, match="safetensors"):
        load_model(directory)
    with pytest.raises(ClinrelError, match="plain bert encoder"):
        load_model(encoders["tcm"])
    with pytest.raises(ClinrelError, match=r"not a directory with a config\.json"):
        load_model(tmp_path / "mistyped")
    with pytest.raises(ClinrelError, match="check the name and the network"):
        load_model("someone/some-model")


@pytest.mark.parametrize("damage", ["tokenizer", "weights", "kind"])
def test_a_damaged_encoder_is_refused(encoders, tmp_path, damage):
    directory = shutil.copytree(encoders["tcm"], tmp_path / "encoder")
    if damage == "tokenizer":
        (directory / "tokenizer.json").unlink()
    elif damage == "weights":
        renamed = {
            f"module.{name}": weight.clone() for name, weight in load_file(directory / "model.safetensors").items()
        }
        save_file(renamed, directory / "model.safetensors")
    else:
        (directory / "config.json").write_text('{"model_type": "unheard-of"}')
    message = {"tokenizer": "no tokenizer", "weights": "weights lack", "kind": "cannot be loaded.*unheard-of"}[damage]
    with pytest.raises(ClinrelError, match=message):
        load_encoder(str(directory))


def test_stored_code_does_not_run_by_default(trained, tmp_path):
    directory = shutil.copytree(trained["tcm"], tmp_path / "model")
    for module in directory.glob("*.py"):
        module.write_text("raise SystemExit('the stored code ran')")
    assert load_model(directory).extract(NOTES[0]["text"])["findings"]
