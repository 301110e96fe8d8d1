import copy

import pytest
from tiny_models import CORPORA

from clinrel.modeling.documents import ClinrelError, make_entity
from clinrel.scoring import score_documents
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.initialization import create_model


def rename_labels(documents):
    """Reverse each label, which also changes the order of the output rows."""
    renamed = copy.deepcopy(documents)
    for document in renamed:
        for label in (*document["entities"], *document["relations"]):
            label["type"] = f"{label['type'][::-1]}!"
    return renamed


def score_initial_model(recipe, start, documents, **options):
    args = FineTuningArguments.from_recipe(recipe, train_data="x", output_dir="out", init_from=start, **options)
    return score_documents(documents, create_model(args, documents).eval().extract(documents))


@pytest.mark.parametrize("recipe", CORPORA)
def test_mapped_labels_are_predicted_before_any_training(trained, recipe):
    documents = rename_labels(CORPORA[recipe])
    labels = {label["type"] for document in documents for label in (*document["entities"], *document["relations"])}
    label_map = {label: label[-2::-1] for label in labels}
    for options in ({"label_map": label_map, "infer_label_map": False}, {}):
        scores = score_initial_model(recipe, trained[recipe], documents, **options)
        assert {score["f1"] for score in scores.values()} == {100}
    assert score_initial_model(recipe, trained[recipe], documents, infer_label_map=False)["entity"]["f1"] < 50


def test_matching_labels_keep_their_rows_beside_a_new_label(trained):
    documents = copy.deepcopy(CORPORA["trials"])
    documents[3]["entities"][0]["type"] = "Analyte"
    scores = score_initial_model("trials", trained["trials"], documents, infer_label_map=False)
    assert (
        scores["entity"]["by_type"]["Drug"]["recall"] == scores["relation"]["by_type"]["Disease_Drug"]["recall"] == 100
    )


def test_an_additional_tag_layer_starts_by_predicting_nothing(trained):
    documents = copy.deepcopy(CORPORA["trials"])
    documents[3]["entities"].append(make_entity("T9", "Disease", [(23, 32)], documents[3]["text"]))
    scores = score_initial_model("trials", trained["trials"], documents)["entity"]
    assert (scores["precision"], scores["gold"] - scores["correct"]) == (100, 1)


def test_an_unknown_label_in_the_map_lists_the_choices(trained):
    with pytest.raises(ClinrelError, match=r"Drug=Medicine.*the model has Disease, Drug"):
        score_initial_model("trials", trained["trials"], CORPORA["trials"], label_map="Drug=Medicine")
