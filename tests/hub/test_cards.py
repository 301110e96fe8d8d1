import json
import re

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from tiny_models import TRIALS

from clinrel.commands.cli import main
from clinrel.hub.cards import count_corpus, get_hub_base_model, render_card


def read_results_and_config(directory):
    return [json.loads((directory / name).read_bytes()) for name in ("results.json", "config.json")]


@pytest.mark.parametrize(("recipe", "language", "paper"), [("trials", "en", "MPNet*"), ("tcm", "zh", "Mixture")])
def test_training_writes_the_card_of_its_results(trained, recipe, language, paper):
    text = (trained[recipe] / "README.md").read_text("utf-8")
    results, config = read_results_and_config(trained[recipe])
    assert text == render_card(results, config)
    data = ModelCard(text).data
    assert (data.language, data.license, data.base_model) == (language, None, None)
    assert "licen" not in text.lower() and "synthetic" not in text
    assert paper in text and "pytorch-crf" in text
    assert "chose the checkpoint and the threshold" in text and "No test data was scored" in text
    for label, count in results["counts"]["train"]["relations"].items():
        assert f"| `{label}` | {count} | {count} |" in text


@pytest.mark.parametrize(
    ("objective", "warning", "scored"),
    [("entities", "finds no relations", "Entity"), ("relations", "given", "Relation")],
)
def test_the_card_names_an_ablation(train_command, tmp_path, objective, warning, scored):
    options = [f"--objective={objective}", "--relation_crf=false", "--max_steps=2", "--eval_steps=2"]
    assert main(train_command("trials", tmp_path, *options)) == 0
    card = ModelCard.load(tmp_path / "README.md")
    assert re.search(f"one half was trained.*{warning}", card.text) and "omits `relation_crf`." in card.text
    assert {result.metric_name.split()[0] for result in card.data.eval_results} == {scored}
    assert set(re.findall(r"(?m)^\| \*\*(Entity|Relation)\b", card.text)) == {scored}
    assert ("given_entities=True" in card.text) == (objective == "relations")


def test_the_card_counts_the_documents_that_a_model_labelled(trained):
    results, config = read_results_and_config(trained["trials"])
    assert "predictions" not in render_card(results, config)
    prediction = {**TRIALS[0], "entities": [{**entity, "score": 0.9} for entity in TRIALS[0]["entities"]]}
    results["counts"] = {
        "train": count_corpus([prediction, prediction]),
        "dev": count_corpus([prediction, *TRIALS[1:3]]),
    }
    text = render_card(results, config)
    assert "| of those, labelled by a model's predictions | 2 | 1 |\n| **Entities**" in text
    assert "1 of these 3 documents hold a model's predictions" in text
    for part in results["counts"].values():
        del part["predicted"]  # a stored results.json need not have it
    assert "predictions" not in render_card(results, config)


def test_each_score_is_in_its_section_and_in_the_metadata(trained):
    results, config = read_results_and_config(trained["trials"])
    results["counts"]["test"] = results["counts"]["dev"]
    results["scores"]["test"] = json.loads(json.dumps(results["scores"]["dev"]))
    for key, f1 in [("dev", 11.111), ("dev_given_entities", 22.222), ("test", 33.333)]:
        results["scores"][key]["relation"]["f1"] = f1
    results["scores"]["test"]["entity"]["by_type"]["Drug"] |= {"precision": 1, "recall": 2, "f1": 3, "gold": 4}
    text = render_card(results, config)
    index = ModelCard(text).data.eval_results
    found = {(r.dataset_split, r.dataset_config): r.metric_value for r in index if r.metric_name == "Relation F1"}
    assert found == {("dev", "raw-text"): 11.11, ("dev", "given-entities"): 22.22, ("test", "raw-text"): 33.33}
    assert all(("chose the checkpoint" in r.dataset_name) == (r.dataset_split == "dev") for r in index)
    test_section = text.partition("### Test")[2].partition("### Dev")[0]
    assert "| `Drug` | 1.0 | 2.0 | 3.0 | 4 |" in test_section and "optimistic" not in test_section


@pytest.mark.parametrize(
    ("corpus", "named", "expected"),
    [
        ("starter:trials", [], "scores on it prove nothing about real text"),
        (None, ["starter:trials"], "Part of the data is the synthetic starter corpus"),
        ("chia", [], "Kury et al. 2020"),
        (None, ["ade"], "Gurulingappa et al. 2012"),
    ],
)
def test_known_corpora_get_their_warning_or_credit(trained, corpus, named, expected):
    results, config = read_results_and_config(trained["trials"])
    text = render_card(results | {"corpora": {"train": corpus, "dev": corpus}, "named_sources": named}, config)
    assert expected in text
    assert ModelCard(text).data.license is None


@pytest.mark.parametrize("label", ["a|b", "<img src=x>", "`*x*`", "[x](y)", "{{ 7 }}", "no: [", "a\n---\nb"])
def test_labels_are_rendered_literally(trained, label):
    results, config = (
        json.loads(json.dumps(part).replace('"Drug"', json.dumps(label)))
        for part in read_results_and_config(trained["trials"])
    )
    card = ModelCard(render_card(results | {"language": "no", "license": "mit"}, config))
    assert (card.data.language, card.data.license) == ("no", "mit")
    page = MarkdownIt().enable("table").render(card.text)
    escaped = " ".join(label.split()).replace("<", "&lt;").replace(">", "&gt;")
    assert f"<td><code>{escaped}</code></td>\n<td>entity</td>" in page
    assert not re.search("<img|<a |<hr", page)


def test_a_local_encoder_names_its_hub_base_or_nothing(tmp_path):
    assert get_hub_base_model("some-team/encoder") == "some-team/encoder"
    assert get_hub_base_model(str(tmp_path)) is None
    (tmp_path / "results.json").write_text('{"base_model": "some-team/encoder"}')
    assert get_hub_base_model(str(tmp_path)) == "some-team/encoder"
