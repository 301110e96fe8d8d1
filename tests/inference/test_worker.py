import pytest
from tiny_models import TRIALS

from clinrel import ModelOptions
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.inference.worker import Worker
from clinrel.modeling import chunks


@pytest.fixture
def worker(trained):
    return Worker(trained["trials"], ModelOptions(device="cpu"), PostprocessingOptions())


@pytest.mark.parametrize("invalid_index", [None, 0, 4, 12])
def test_overlapped_chunks_equal_separate_chunks(worker, monkeypatch, invalid_index):
    monkeypatch.setattr(chunks, "MAX_DOCUMENT_CHARACTERS", 1_000)
    texts = [*(document["text"] for document in TRIALS), "Жар и кашель"]
    inputs = [
        [{"id": f"{index}.{n}", "text": texts[(index + n) % len(texts)]} for n in range(2)] for index in range(13)
    ]
    if invalid_index is not None:
        inputs[invalid_index][1]["text"] *= 1_000
    expected = list(map(worker.extract_chunk, inputs))
    assert sum(len(result["rejects"]) for result in expected) == (invalid_index is not None)
    assert any(result["foreign"] for result in expected)
    worker.extractor.backend.is_asynchronous = True
    assert list(worker.extract_chunks(inputs)) == expected


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_only_an_accelerator_starts_a_chunk_before_the_previous_result(worker, monkeypatch, is_asynchronous):
    backend, encoder_calls = worker.extractor.backend, []
    encode_tokens, backend.is_asynchronous = backend.encode_tokens, is_asynchronous
    monkeypatch.setattr(backend, "encode_tokens", lambda *inputs: encoder_calls.append(1) or encode_tokens(*inputs))
    next(worker.extract_chunks([[TRIALS[3]]] * 3))
    assert (len(encoder_calls) > 1) == is_asynchronous
