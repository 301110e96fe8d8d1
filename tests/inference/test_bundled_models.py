"""The weights that ship. These tests download the encoders, so they run only where `CI` is set."""

import json
import os
import subprocess
import sys

import pytest

from clinrel import list_models

in_ci = pytest.mark.skipif(not os.environ.get("CI"), reason="downloads an encoder")


def run_extract(name, text):
    environment = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    command = [sys.executable, "-m", "clinrel", "extract", name, "--text", text]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("model", list_models(), ids=lambda model: model.name)
def test_a_bundle_is_small_and_has_a_card(model):
    assert model.size_bytes <= 15_000_000
    assert model.encoder in (model.directory / "README.md").read_text("utf-8")


@in_ci
@pytest.mark.parametrize("name", [model.name for model in list_models() if model.language == "en"])
def test_an_english_model_relates_only_the_studied_drug(name):
    document = run_extract(name, "Tocilizumab for severe pneumonia. Digoxin may cause nausea.")
    texts = {entity["id"]: entity["text"] for entity in document["entities"]}
    assert {(texts[relation["head"]], texts[relation["tail"]]) for relation in document["relations"]} == {
        ("pneumonia", "Tocilizumab"),
        ("pneumonia", "severe"),
        ("severe", "Tocilizumab"),
    }


@in_ci
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("头身强痛，无发热。", [("头痛", "present", None), ("身痛", "present", None), ("发热", "absent", None)]),
        (
            "头痛消失，咳嗽减轻，仍失眠。",
            [("头痛", "absent", "resolved"), ("咳嗽", "present", "improved"), ("失眠", "present", "unchanged")],
        ),
    ],
    ids=["compound", "follow-up"],
)
def test_the_tcm_model_gives_status_and_change(text, expected):
    findings = run_extract("tcm", text)["findings"]
    assert [(finding["text"], finding["status"], finding["change"]) for finding in findings] == expected
