import copy
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from huggingface_hub import constants
from tiny_models import CORPORA, TRIALS, split_scores

from clinrel.backends import onnx_cache
from clinrel.backends.onnx_cache import create_onnx_backend, write_encoder_graph
from clinrel.backends.onnx_runtime import OnnxBackend
from clinrel.backends.precision import convert_encoder
from clinrel.commands.cli import main
from clinrel.inference.loading import load_encoder, load_model
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.models import MPNetForClinicalRelation
from clinrel.modeling.schema import Schema

each_recipe = pytest.mark.parametrize("recipe", CORPORA)


@pytest.fixture(scope="module", autouse=True)
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(constants, "HF_HOME", str(home := tmp_path_factory.mktemp("hf-home")))
        yield home / "clinrel" / "onnx"


def assert_heads_match_torch(model, documents):
    """Compare the exported stages with the torch modules, on the float32 encoder's states."""
    backend = create_onnx_backend(model)
    backend.encode_tokens = model.encode
    for inputs in (documents, documents[:1], ["a"]):
        model.backend = None
        expected, expected_scores = split_scores(model.extract(inputs, threshold=0))
        model.backend = backend
        actual, scores = split_scores(model.extract(inputs, threshold=0))
        assert actual == expected
        assert scores == pytest.approx(expected_scores, abs=2e-4)


@each_recipe
def test_encoder_graph_matches_torch_at_any_batch_size_and_length(trained, tmp_path, recipe):
    model = load_model(trained[recipe], "cpu").requires_grad_(False)
    torch.manual_seed(0)
    for name, weight in model.encoder.named_parameters():  # large enough for each weight to matter
        weight.add_(torch.randn_like(weight) * (2 if "relative" in name else 0.15))
    write_encoder_graph(model, "", tmp_path / "encoder.onnx")
    backend = OnnxBackend(model, tmp_path / "encoder.onnx", {})
    for lengths in ([3], [128, 40, 5]):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
        input_ids = torch.randint(5, 90, mask.shape).masked_fill(~mask, model.tokenizer.pad_token_id)
        expected, actual = (encode(input_ids, mask.long())[mask] for encode in (model.encode, backend.encode_tokens))
        assert (expected - actual).norm() < 0.03 * expected.norm()


@each_recipe
def test_exported_heads_match_torch(trained, recipe):
    assert_heads_match_torch(load_model(trained[recipe], "cpu"), CORPORA[recipe])


def test_exported_heads_match_torch_for_nested_and_discontinuous_entities(encoders):
    torch.manual_seed(0)
    schema = Schema(["A"], {"r": [["A", "A"]]}, tag_layers=2, discontinuous=True, sentence_reach=1)
    model = MPNetForClinicalRelation.from_encoder(
        *load_encoder(encoders["trials"]), schema, state_size=16, pair_size=16
    )
    documents = [{"text": "Zinc for cough. Fever is."}, {"text": "We test zinc"}]
    torch.nn.init.constant_(model.linker.labels.bias, 2.0)
    torch.nn.init.constant_(model.tagger.emissions.bias[1::3], 2.0)  # the B tags
    assert any(len(entity["offsets"]) > 1 for entity in model.eval().extract(documents[0])["entities"])
    assert_heads_match_torch(model, documents)


@each_recipe
def test_onnx_backend_needs_no_export_and_runs_no_torch_module(trained, corpus_files, recipe, capsys):
    assert main(["evaluate", str(trained[recipe]), str(corpus_files[recipe]), "--backend", "onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["relation"]["f1"] == 100
    assert not list(trained[recipe].glob("*.onnx"))
    model, calls = load_model(trained[recipe], backend="onnx"), []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: calls.append(module)):
        assert model.extract(CORPORA[recipe][0])["relations"]
    assert not calls
    assert copy.deepcopy(model).extract(CORPORA[recipe]) == model.extract(CORPORA[recipe])
    assert model.train().backend is None


def test_concurrent_batches_give_the_same_documents(trained):
    model = load_model(trained["trials"], backend="onnx")
    expected = model.extract(TRIALS, batch_tokens=1)
    model.backend.thread_count = 2
    assert model.extract(TRIALS, batch_tokens=1) == expected


def test_changed_encoder_is_exported_once_by_concurrent_loads(trained, monkeypatch):
    model, digests = load_model(trained["trials"], backend="onnx"), []
    monkeypatch.setattr(
        onnx_cache, "write_encoder_graph", lambda *args: (digests.append(args[1]), write_encoder_graph(*args))
    )
    model.encoder.embeddings.LayerNorm.bias.data[0] += 0.02
    with ThreadPoolExecutor(3) as executor:
        backends = list(executor.map(create_onnx_backend, [model] * 3))
    assert len(digests) == 1
    assert {backend.encoder_path for backend in backends}.isdisjoint([model.backend.encoder_path])
    assert all(backend.stage_paths == model.backend.stage_paths for backend in backends)


def test_export_is_used_only_with_its_own_weights(trained, corpus_files, tmp_path, capsys, cache_directory):
    directory = shutil.copytree(trained["trials"], tmp_path / "model")
    export = directory / "encoder.int8.onnx"
    assert main(["export", str(directory), "--check-data", str(corpus_files["trials"])]) == 0
    assert "relation agreement 100.0" in capsys.readouterr().out
    assert tmp_path.name.encode() not in export.read_bytes()
    model = load_model(directory, backend="onnx")
    assert model.backend.encoder_path == export

    content = export.read_bytes()
    export.write_bytes(content[5000:])
    with pytest.raises(ClinrelError, match="damaged"):
        load_model(directory, backend="onnx")
    export.write_bytes(content)
    model.encoder.embeddings.LayerNorm.bias.data[0] += 0.01
    model.save_pretrained(directory)
    assert load_model(directory, backend="onnx").backend.encoder_path.parent == cache_directory


def test_missing_extra_is_named(trained, monkeypatch, capsys):
    monkeypatch.setattr(onnx_cache, "find_spec", lambda name: None)
    assert main(["export", str(trained["trials"])]) == 1
    assert ".[onnx]" in capsys.readouterr().err


def test_half_precision_applies_to_the_encoder_and_logs_its_agreement(trained, caplog):
    caplog.set_level("INFO", "clinrel")
    model = load_model(trained["trials"], "cpu")
    convert_encoder(model, "bfloat16", TRIALS)
    assert {(name.startswith("encoder."), weight.dtype) for name, weight in model.named_parameters()} == {
        (True, torch.bfloat16),
        (False, torch.float32),
    }
    assert "on the first 6 documents: entity agreement 100.0" in caplog.text


def test_overflow_raises(trained):
    model = load_model(trained["trials"], "cpu")
    model.encoder.embeddings.LayerNorm.weight.data *= 1e6
    with pytest.raises(ClinrelError, match="not finite in float16"):
        convert_encoder(model, "float16", TRIALS)
