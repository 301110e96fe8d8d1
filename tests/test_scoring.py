import pytest
from annotated import make_annotated_document, make_finding, make_tcm_note

from clinrel.modeling.documents import ClinrelError
from clinrel.scoring import find_best_threshold, format_scores, score_documents

TEXT = "Aspirin or heparin for severe sepsis"
ENTITIES = [("Drug", "Aspirin"), ("Drug", "heparin"), ("Disease", "sepsis")]
GOLD = make_annotated_document(TEXT, ENTITIES, [("Treats", 1, 3), ("Treats", 2, 3)])


def get_counts(row):
    return row["gold"], row["predicted"], row["correct"]


def test_matching_is_by_offsets_and_as_sets():
    predicted = make_annotated_document(TEXT, [*ENTITIES[::-1], ENTITIES[0]], [("Treats", 3, 1), ("Treats", 4, 1)])
    scores = score_documents([GOLD], [predicted])
    assert list(scores) == ["entity", "relation"]
    assert get_counts(scores["entity"]) == (3, 3, 3)
    row = {"precision": 100, "recall": 50, "f1": 200 / 3, "gold": 2, "predicted": 1, "correct": 1}
    assert scores["relation"] == row | {"by_type": {"Treats": row}}


@pytest.mark.parametrize(
    ("disease", "relation"),
    [
        (("Disease", "severe sepsis"), ("Treats", 1, 2)),
        (("Disease", "severe", "sepsis"), ("Treats", 1, 2)),
        (("Symptom", "sepsis"), ("Treats", 1, 2)),
        (("Disease", "sepsis"), ("Treats", 2, 1)),
        (("Disease", "sepsis"), ("Causes", 1, 2)),
    ],
)
def test_a_partial_match_is_incorrect(disease, relation):
    scores = score_documents([GOLD], [make_annotated_document(TEXT, [ENTITIES[0], disease], [relation])])
    assert get_counts(scores["relation"]) == (2, 1, 0)
    assert scores["relation"]["by_type"][relation[0]]["predicted"] == 1


def test_annotations_match_only_within_their_document():
    empty = make_annotated_document(TEXT)
    assert get_counts(score_documents([GOLD, empty], [empty, GOLD])["entity"]) == (3, 3, 0)
    assert score_documents([], [])["relation"]["f1"] == 0


def test_attributes_are_scored_overall_and_on_found_entities():
    gold = make_annotated_document(TEXT, ENTITIES, negated=[1, 2, 3])
    predicted = make_annotated_document(TEXT, ENTITIES[:2], negated=[1])
    gold["entities"][0]["attributes"].append({"name": "Dose", "value": "low"})
    predicted["entities"][0]["attributes"].append({"name": "Dose", "value": "high"})
    scores = score_documents([gold], [predicted])
    by_type = {name: get_counts(row) for name, row in scores["attribute"]["by_type"].items()}
    assert by_type == {"Dose=high": (0, 1, 0), "Dose=low": (1, 0, 0), "Negated": (3, 1, 1)}
    assert get_counts(scores["attribute_on_found"]["by_type"]["Negated"]) == (2, 1, 1)


def test_a_finding_needs_its_symptom_body_and_status_but_not_its_severity():
    findings = [
        make_finding("痛", "头", "present", ["T4", "T1"]),
        make_finding("痛", None, "present", ["T4", "T2"]),
        make_finding("发热", None, "present", ["T5"]),
    ]
    by_type = score_documents([make_tcm_note()], [make_tcm_note() | {"findings": findings}])["finding"]["by_type"]
    assert {status: get_counts(row) for status, row in by_type.items()} == {"absent": (1, 0, 0), "present": (2, 3, 1)}


@pytest.mark.parametrize(
    ("gold", "predicted", "cause"),
    [
        (GOLD, [], "1 gold documents but 0"),
        (GOLD, [GOLD | {"id": "n2"}], "paired with prediction 'n2'"),
        (GOLD, [GOLD | {"text": TEXT + "!"}], "texts differ"),
        (GOLD, [GOLD | {"entities": []}], "refers to entity 'T1'"),
        ({"id": "n1", "text": TEXT}, [GOLD], "unlabelled"),
    ],
)
def test_documents_that_cannot_be_compared_are_refused(gold, predicted, cause):
    with pytest.raises(ClinrelError, match=cause) as error:
        score_documents([gold], predicted)
    assert "sepsis" not in str(error.value)


def tune_threshold(correct_scores, incorrect_scores):
    gold = [make_annotated_document(TEXT, ENTITIES, [("Treats", 1, 3)])] * len(correct_scores) + [
        make_annotated_document(TEXT, ENTITIES)
    ] * len(incorrect_scores)
    return find_best_threshold(
        gold,
        [
            make_annotated_document(TEXT, ENTITIES, [("Treats", 1, 3, score)])
            for score in correct_scores + incorrect_scores
        ],
    )


def test_the_best_threshold_separates_correct_from_incorrect_and_prefers_one_half():
    assert tune_threshold([0.31] * 3, [0.09] * 3) == 0.2
    assert tune_threshold([0.91] * 3, [0.69] * 3) == 0.8
    assert tune_threshold([0.99], [0.01]) == tune_threshold([], []) == 0.5


def test_the_best_threshold_ignores_an_isolated_peak():
    # F1 peaks at 0.9 alone, and collapses just above it.
    assert tune_threshold([0.91] * 10, [0.89, *[0.01] * 5]) == 0.8


def test_the_table_aligns_chinese_labels():
    lines = format_scores(score_documents([make_tcm_note()], [make_tcm_note()])).splitlines()
    assert lines[2].split() == ["症状", "100.0", "100.0", "100.0", "2", "2", "2"]
    assert len({len(line.encode("gbk")) for line in lines}) == 1  # GBK spends one byte on each terminal cell


def test_the_metric_loads_offline_and_caches_no_text(tmp_path, monkeypatch):
    import evaluate

    from clinrel import metric

    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", tmp_path / "modules")
    gold = [make_tcm_note(), GOLD]
    predicted = [
        make_tcm_note() | {"meta": {"ward": 3}},
        make_annotated_document(TEXT, ENTITIES, [("Treats", 1, 3, 0.7)]),
    ]
    loaded = evaluate.load(metric.__file__, cache_dir=str(tmp_path / "cache"))
    assert loaded.compute(predictions=predicted, references=gold) == score_documents(gold, predicted)

    loaded.add(prediction=predicted[1], reference=GOLD)
    loaded.writer.stream.flush()
    cached = b"".join(path.read_bytes() for path in tmp_path.rglob("*.arrow"))
    assert b"Treats" in cached and b"sepsis" not in cached
    assert get_counts(loaded.compute()["relation"]) == (2, 1, 1)
    with pytest.raises(ClinrelError, match="texts differ"):
        loaded.compute(predictions=[GOLD | {"text": "other"}], references=[GOLD])
