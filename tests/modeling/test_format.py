"""Checkpoints of format 1 must load and predict the same in every later release.

`formats/1.json` holds what such checkpoints consist of: the config, the tokenizer's words and the name and shape of
each weight, whose values follow from its name. Never regenerate it: a change that fails here needs a migration.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_models import split_scores
from transformers import BertTokenizer

from clinrel.inference.loading import load_model

STORED = json.loads((Path(__file__).parent / "formats" / "1.json").read_bytes())


def write_checkpoint(directory, stored):
    (directory / "config.json").write_text(json.dumps(stored["config"]))
    BertTokenizer(vocab={token: index for index, token in enumerate(STORED["vocabulary"])}).save_pretrained(directory)
    weights = {
        name: np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.4, shape).astype(np.float32)
        for name, shape in stored["weights"].items()
    }
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("name", STORED["models"])
def test_format_1_still_predicts_the_same(name, tmp_path):
    stored = STORED["models"][name]
    write_checkpoint(tmp_path, stored)
    document, scores = split_scores(load_model(tmp_path).extract(STORED["text"]))
    expected, expected_scores = split_scores(stored["prediction"])
    assert expected["relations"]
    # Findings are assembled outside the model: they have gained fields, and punctuation alone no longer makes one.
    expected["findings"] = [item for item in expected["findings"] if item["text"] not in ".。：，"]
    document["findings"] = [{key: item[key] for key in expected["findings"][0]} for item in document["findings"]]
    assert document == expected
    assert scores == pytest.approx(expected_scores, abs=2e-4)
