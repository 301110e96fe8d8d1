import random

import pytest
from tiny_models import NOTES, TRIALS

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.modeling.findings import Roles
from clinrel.training.augmentation import Denial, EntitySwap

ROLES = Roles(symptom=["症状"], body=["部位"], severity=["程度"], absent=["Negated"])
NEGATED = {"name": "Negated", "value": "true"}


def test_swapped_entities_keep_their_types_order_and_relations():
    swap = EntitySwap(TRIALS + NOTES, rate=1)
    names = {(entity["type"], entity["text"]) for document in TRIALS + NOTES for entity in document["entities"]}
    for seed, document in enumerate((TRIALS + NOTES) * 5):
        swapped = swap(document, random.Random(seed))
        assert {(entity["type"], entity["text"]) for entity in swapped["entities"]} <= names
        assert swapped["relations"] == document["relations"]
    other = parse_markup("d", "{zinc|Dr1} for {cough|Sy>1}")
    assert EntitySwap([other], 1)(parse_markup("d", "{heparin|Dr1} for {pain|Sy>1}"), random.Random(0)) == other


@pytest.mark.parametrize(
    ("by_relations", "related", "unrelated"),
    [(True, {"痛", "晕"}, {"失眠"}), (False, {"痛", "晕", "失眠"}, {"痛", "晕", "失眠"})],
)
def test_a_swap_by_relations_keeps_related_and_unrelated_symptoms_separate(by_relations, related, unrelated):
    note = parse_markup("n", "{头|b1}{痛|s>1}，{失眠|s}")
    swap = EntitySwap([note, parse_markup("m", "{头|b1}{晕|s>1}")], 1, by_relations)
    variants = [swap(note, random.Random(seed))["entities"] for seed in range(40)]
    assert [{entities[index]["text"] for entities in variants} for index in (1, 2)] == [related, unrelated]


def test_an_entity_whose_relation_a_window_cut_off_stays():
    swap = EntitySwap([parse_markup("n", "{头|b1}{痛|s>1}，{胸|b2}{闷|s>2}")], 1, by_relations=True)
    passage = parse_markup("n", "{痛|s}")
    assert swap(passage, random.Random(0)) == passage


def test_only_plain_lists_of_symptoms_are_denied():
    note = parse_markup("n", "{头|b1}{痛|s>1}、{发热|s}，{咳嗽|s}三天，{不寐|s}，无{汗|s!}，{微|d>2}{喘|s2}。")
    deny = Denial(ROLES, NEGATED, ["未见{}", "不{}"], [], rate=1)
    rest = "{痛|s!>1}、{发热|s!}，{咳嗽|s}三天，{不寐|s}，无{汗|s!}，{微|d>2}{喘|s2}。"
    expected = [parse_markup("n", start + rest) for start in ("未见{头|b1}", "{头|b1}未见", "不{头|b1}", "{头|b1}不")]
    assert {expected.index(deny(note, random.Random(seed))) for seed in range(30)} == {0, 1, 2, 3}


def test_neighbouring_clauses_become_one_denied_list():
    note, deny = parse_markup("n", "{咳嗽|s}，{发热|s}。{喘|s}"), Denial(ROLES, NEGATED, ["无{}"], [], rate=1)
    variants = [deny(note, random.Random(seed)) for seed in range(30)]
    assert parse_markup("n", "无{咳嗽|s!}、{发热|s!}。无{喘|s!}") in variants
    assert all("。无喘" in variant["text"] for variant in variants)


def test_a_look_alike_denies_nothing():
    deny = Denial(ROLES, NEGATED, ["{}已止"], ["{}不止"], rate=1)
    variants = [deny(parse_markup("n", "{咳嗽|s}"), random.Random(seed)) for seed in range(20)]
    outcomes = {
        (note["text"], note["entities"][0]["text"], bool(note["entities"][0]["attributes"])) for note in variants
    }
    assert outcomes == {("咳嗽已止", "咳嗽", True), ("咳嗽不止", "咳嗽", False)}


def test_a_degree_is_swapped_only_for_one_that_states_the_same_change():
    improved = parse_markup("a", "{咳嗽|s1/improved}{减轻|d>1}")
    corpus = [
        improved,
        parse_markup("b", "{咳嗽|s1/worsened}{加重|d>1}"),
        parse_markup("c", "{咳嗽|s1/improved}{好转|d>1}"),
    ]
    swap = EntitySwap(corpus, rate=1, by_relations=True)
    assert {swap(improved, random.Random(seed))["text"] for seed in range(20)} == {"咳嗽减轻", "咳嗽好转"}
