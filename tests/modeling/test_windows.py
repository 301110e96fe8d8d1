import random
import re
import textwrap

import pytest

from clinrel.modeling.coverage import estimate_coverage, measure_coverage
from clinrel.modeling.decoding import WindowResult, merge_windows
from clinrel.modeling.documents import ClinrelError, make_entity
from clinrel.modeling.schema import Schema
from clinrel.modeling.sentences import split_sentences
from clinrel.modeling.tagging import Mention, encode_links, split_fragments
from clinrel.modeling.windows import Windower
from clinrel.modeling.words import split_words

PIECES = [
    "fever",
    "COVID-19",
    "头",
    "痛",
    "，",
    ". A",
    "。",
    "\n",
    "\r\n",
    " ",
    " ",
    "🦠",
    "e\u0301",
    "ＣＴ",
    "\u200b",
    "x" * 90,
]


def tokenize_sentences(sentences):
    offsets = [[match.span() for match in re.finditer(r"[a-z]{1,5}|\S", sentence)] for sentence in sentences]
    return [([1] * len(spans), spans) for spans in offsets]


def make_document(text, entities, relations=()):
    return {
        "id": "d",
        "text": text,
        "entities": [make_entity(f"T{n}", kind, offsets, text) for n, (kind, *offsets) in enumerate(entities)],
        "relations": [{"type": "r", "head": f"T{head}", "tail": f"T{tail}"} for head, tail in relations],
    }


@pytest.mark.parametrize(
    "sentences",
    [
        ["Title", "Drugs, e.g. Zinc, vs. Placebo (Smith et al. 2020).", "It was 39.5 degrees."],
        ["They lack vitamin D.", "mRNA vaccines help.", "S. aureus grew."],
        ["1. To test a drug that is\nhard wrapped.", "a) its safety"],
        ["头痛，发热；咳嗽。", "舌红！", "脉弦.", "体温38.5度"],
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_sentences(sentences, line_end):
    sentences = [sentence.replace("\n", line_end) for sentence in sentences]
    text = "".join(s + (line_end if s == "Title" or s.endswith("wrapped.") else " ") for s in sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences


@pytest.mark.parametrize(
    ("title", "sentence"),
    [
        (
            "A Short Title",
            "We give Drug X12 (DX) 400 MG To Adults With Severe COVID-19 Or ARDS In Our ICU, 2 Times A Day.",
        ),
        (
            "门诊记录",
            "患者三天前受凉后开始咳嗽，在当地口服药物后效果不佳，发病以来无发热、头痛、胸闷、恶心、呕吐及腹泻等不适，遂来求治。",
        ),
    ],
)
@pytest.mark.parametrize("width", [25, 40, 72])
def test_hard_wrapping_cuts_no_sentence(title, sentence, width):
    text = f"{title}\n" + textwrap.fill(" ".join([sentence] * 3), width)
    found = ["".join(text[start:end].split()) for start, end in split_sentences(text)]
    assert found == ["".join(part.split()) for part in (title, sentence, sentence, sentence)]


def test_a_list_goes_on_after_a_comma_but_items_stay_apart():
    assert len(split_sentences("无发热、\n头痛")) == 1
    assert len(split_sentences("- Adults with COVID-19,\n- Fever for 3 days or more\n- No known kidney failure")) == 3


def test_words_keep_marks_and_split_chinese():
    text = "\ufeffIL-6 cafe\u0301 BNT162b2头痛 hy\u00adphen\u200b🦠"
    words = [text[start:end] for start, end in split_words(text, (0, len(text)))]
    assert words == ["IL", "-", "6", "cafe\u0301", "BNT162b2", "头", "痛", "hy\u00adphen", "🦠"]


@pytest.mark.parametrize("seed", range(60))
def test_each_word_is_read_and_reported_once(seed):
    rng = random.Random(seed)
    pieces = PIECES if seed % 2 else [piece for piece in PIECES if piece[0] not in ".。\r\n"]
    document = {"id": "d", "text": "".join(rng.choices(pieces, k=rng.randrange(300)))}
    schema = Schema(["X"], {"r": [["X", "X"]]}, sentence_reach=seed % 3)
    windows = Windower(tokenize_sentences, schema, rng.randint(1, 30), 30).split([document], with_labels=False)
    assert all(len(window.token_ids) <= 30 for window in windows)

    # A stand-in for a model, which takes every word for an entity and links it to the next.
    def predict_all_words(window):
        mentions = [Mention(((index, index + 1),), 0) for index in range(len(window.words))]
        links = [(index, index + 1, 0, 1.0) for index in range(len(mentions) - 1)]
        return window, WindowResult(mentions, dict.fromkeys(mentions, 1.0), links)

    merged = merge_windows(document, map(predict_all_words, windows), schema, given_entities=False)
    assert "".join(entity["text"] for entity in merged["entities"]).replace("\u200b", "") == re.sub(
        r"[\s\u200b]", "", document["text"]
    )
    links = [(relation["head"], relation["tail"]) for relation in merged["relations"]]
    assert len(links) == len(set(links))
    assert len({entity["id"] for entity in merged["entities"]}) == len(merged["entities"])


def test_windows_overlap_by_sentence_reach():
    document = {"id": "d", "text": "A b. C d. E f. G h."}

    def list_window_texts(reach):
        windows = Windower(tokenize_sentences, Schema(sentence_reach=reach), 6, 30).split([document], with_labels=False)
        return [document["text"][window.words[0][0] : window.words[-1][1]] for window in windows]

    assert list_window_texts(0) == ["A b. C d.", "E f. G h."]
    assert list_window_texts(1) == ["A b. C d.", "C d. E f.", "E f. G h."]


def test_nested_discontinuous_and_cross_sentence_gold_is_representable():
    text = "renal or hepatic failure. Severe cases."
    entities = [("Disease", (0, 5), (17, 24)), ("Disease", (9, 24)), ("Organ", (9, 16)), ("Grade", (26, 32))]
    document = make_document(text, entities, [(0, 3), (1, 2)])
    schema = Schema.from_corpus([document])
    assert (schema.tag_layers, schema.discontinuous, schema.sentence_reach) == (2, True, 1)
    assert estimate_coverage([document]) == (100, 100)
    flat = Schema(schema.entity_types, schema.relations)
    assert measure_coverage([document], Windower(tokenize_sentences, flat, 64, 64)) == (50, 0)


def test_gold_inside_a_word_counts_as_missed():
    document = make_document("startzinc for fever", [("Drug", (5, 9)), ("Symptom", (14, 19))], [(1, 0)])
    assert estimate_coverage([document]) == (50, 0)


def test_two_fragments_in_one_word_link_only_what_is_tagged():
    mentions = [Mention(((0, 1), (0, 1)), 0)]
    assert {part for link in encode_links(mentions) for part in link} == set(split_fragments(mentions))


def test_window_over_the_entity_limit_is_rejected():
    document = make_document("a b", [("X", (0, 1))] * 513)
    with pytest.raises(ClinrelError, match="limit for one window is 512"):
        Windower(tokenize_sentences, Schema(["X"]), 64, 64).split([document], with_labels=True)
