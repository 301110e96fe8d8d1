import json
import random
from itertools import product

import pytest

from clinrel.datasets_scripts.formats import decoding
from clinrel.datasets_scripts.formats.brat_manifest import MANIFEST
from clinrel.datasets_scripts.formats.brat_writer import BratWriter
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.modeling.documents import ClinrelError, make_entity
from clinrel.modeling.parsing import parse_document

TEXT = "aspirin eased gout and fever"
ENTITIES = "T1\tDrug 0 7\taspirin\nT2\tDisease 14 18\tgout\nT3\tSymptom 23 28\tfever\n"


def read_brat_pair(directory, ann, text=TEXT, names=("a.txt", "a.ann"), **options):
    for name, content in zip(names, (text, ann), strict=True):
        if content is not None:
            (directory / name).write_bytes(content.encode(options.get("encoding", "utf-8")))
    report = ReadReport(strict=False)
    return next(read_documents(directory / names[0], ReadOptions(**options), report), None), report


def list_relations(document):
    return [(r["type"], r["head"], r["tail"]) for r in document["relations"]]


def test_every_kind_of_line(tmp_path):
    document, report = read_brat_pair(
        tmp_path,
        "R1\tTreats Arg2:T1 Arg1:T2\t\r\n\n" + ENTITIES + "T4\tMix 23 28;0 7\tfever aspirin\nE1\tSymptom:T3 Cause:T2\n"
        "R2\tEases Patient:E1 Agent:T1\nA1\tNegated T2\nM1\tGrade E1 High\nA2\tSure R1\n"
        "#1\tAnnotatorNotes T1\tx\nN1\tReference T1 Db:1\tx\n*\tEquiv T2 T3\n*\tEquiv T1 T2",
        names=("a.TXT", "a.Ann"),
    )
    assert list_relations(document) == [("Treats", "T2", "T1"), ("Eases", "T3", "T1")]
    assert [e["attributes"] for e in document["entities"][1:3]] == [
        [{"name": "Negated", "value": "true"}],
        [{"name": "Grade", "value": "High"}],
    ]
    assert document["entities"][3]["offsets"] == [[0, 7], [23, 28]]
    assert not report.issues
    assert [report.counts[kind] for kind in ("events", "notes", "equivalences")] == [1, 1, 2]
    assert document["entities"][0]["concepts"] == [{"id": "Db:1", "name": "x"}]


def test_unlabelled_differs_from_empty(tmp_path):
    assert read_brat_pair(tmp_path, None, "\ufeffa\r\n")[0] == {"id": "a", "text": "\ufeffa\r\n"}
    assert read_brat_pair(tmp_path, "")[0]["entities"] == []
    assert "entities" not in read_brat_pair(tmp_path, "invalid", labels=False)[0]


@pytest.mark.parametrize("utf16", [False, True])
def test_each_offset_convention_is_converted(tmp_path, utf16):
    forms = list(product(["", "\ufeff"], ["\n", "\r\n"]))
    for (labelled_bom, labelled_end), (bom, end) in product(forms, forms):
        plain = "🦠 e\u0301\n\n𬌗痛\u200b\nＣＴ gout\n"
        seen, text = labelled_bom + plain.replace("\n", labelled_end), bom + plain.replace("\n", end)
        length = (lambda s: len(s.encode("utf-16-le")) // 2) if utf16 else len
        words = ["🦠", "e\u0301", "𬌗", "痛", "Ｔ", "gout"]
        starts = [length(seen[: seen.index(word)]) for word in words]
        ann = "".join(f"T{s}\tX {s} {s + length(word)}\t{word}\n" for s, word in zip(starts, words, strict=True))
        document, report = read_brat_pair(tmp_path, ann, text)
        assert document["text"] == text and not report.issues
        assert [e["offsets"] for e in document["entities"]] == [[[i := text.index(w), i + len(w)]] for w in words]


def test_offset_conventions_are_never_mixed(tmp_path):
    ann = "T1\tX 3 5\tbb\nT2\tX 7 9\tcc\nT3\tX 9 11\tdd\n"  # the last skips carriage returns, the others count them
    document, report = read_brat_pair(tmp_path, ann, "a\r\nbb\r\ncc\r\n dd")
    assert [e["text"] for e in document["entities"]] == ["bb", "cc"]
    assert [issue.line for issue in report.issues] == [3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T4\tDrug 1 8\taspirin", "not the text"),
        ("T4\tDrug 90 97\taspirin", "outside"),
        ("T4\tDrug 7 0\taspirin", "end after"),
        ("T4\tDrug 0 7", "form"),
        ("aspirin", "not a Brat"),
        ("R9\tTreats Arg1:T1 Arg2:T9", "no line"),
        ("R9\tTreats T1 T2", "form"),
        ("A9\tGrade T1 High", "another value"),
    ],
)
def test_an_invalid_line_is_skipped_alone(tmp_path, line, message):
    document, report = read_brat_pair(tmp_path, f"{ENTITIES}A1\tGrade T1 Low\n{line}\nR1\tTreats Arg1:T2 Arg2:T1\n")
    [issue] = report.issues
    assert (issue.line, issue.whole_document) == (5, False)
    assert message in issue.message and "aspirin" not in issue.message
    assert len(document["entities"]) == 3 and list_relations(document) == [("Treats", "T2", "T1")]


def test_an_ambiguous_id_invalidates_its_dependents(tmp_path):
    document, report = read_brat_pair(tmp_path, ENTITIES + "T1\tDrug 8 13\teased\nR1\tTreats Arg1:T2 Arg2:T1\n")
    assert [e["id"] for e in document["entities"]] == ["T2", "T3"] and not document["relations"]
    assert [issue.line for issue in report.issues] == [4]


def test_issues_that_invalidate_the_document(tmp_path, monkeypatch):
    document, report = read_brat_pair(tmp_path, ENTITIES, "aspirin helps with many other complaints")
    assert document is None and "only 1 of 3" in str(report.issues[0])
    assert read_brat_pair(tmp_path, "T1\t症状 1 2\t痛", "头痛。", encoding="gb18030")[0]["entities"][0]["text"] == "痛"
    document, report = read_brat_pair(tmp_path, None, None)
    assert document is None and "`encoding`" in report.issues[0].message
    assert "`encoding`" in read_brat_pair(tmp_path, None, TEXT.encode("utf-16-le").decode())[1].issues[0].message
    monkeypatch.setattr(decoding, "MAX_DOCUMENT_CHARACTERS", 10)
    assert "limit" in read_brat_pair(tmp_path, "")[1].issues[0].message


def test_random_documents_survive_brat_and_jsonl(tmp_path):
    rng = random.Random(0)
    documents = []
    for number in range(60):
        pieces = rng.choices(["ab", "痛", "🦠", "e\u0301", "\r\n", "\n", " ", "\t", "\u2028", "\ufeff"], k=40)
        text = "".join(pieces)
        starts = [i for i, character in enumerate(text) if not character.isspace()]
        spans = [[(s, s + 1) for s in rng.sample(starts, rng.randint(1, 2))] for _ in range(5)]
        entities = [make_entity(f"T{n}", rng.choice(["A", "症状"]), span, text) for n, span in enumerate(spans, 1)]
        entities[0]["attributes"] = [{"name": "Negated", "value": "true"}, {"name": "Grade", "value": "2"}]
        relations = [{"type": "位于", "head": f"T{rng.randint(1, 5)}", "tail": "T2"}]
        documents.append({"id": f"d{number}", "text": text, "entities": entities, "relations": relations})
    with BratWriter(tmp_path) as writer:
        for document in documents:
            writer.write(document)
    for document in documents:
        assert next(read_documents(tmp_path / f"{document['id']}.txt")) == document
        [line] = serialize_document(document).splitlines()
        assert parse_document(json.loads(line), document["id"]) == document


def test_special_characters_and_line_breaks_give_valid_brat(tmp_path):
    text = "heart\r\nfailure \ud800"
    entity = make_entity("first", "Adverse effect", [(0, 14)], text)
    entity["attributes"] = [{"name": "Grade", "value": "very high"}]
    relation = {"type": "same as", "head": "first", "tail": "first"}
    with BratWriter(tmp_path) as writer:
        writer.write({"id": "a", "text": text, "entities": [entity], "relations": [relation]})
    assert (tmp_path / "a.ann").read_bytes() == (
        b"T1\tAdverse_effect 0 5;7 14\theart failure\nR1\tsame_as Arg1:T1 Arg2:T1\nA1\tGrade T1 very_high\n"
    )
    conf = (tmp_path / "annotation.conf").read_text()
    assert "same_as\tArg1:Adverse_effect, Arg2:Adverse_effect\n" in conf
    assert "Grade\tArg:Adverse_effect, Value:very_high\n" in conf


def test_no_id_overwrites_another_or_leaves_the_directory(tmp_path):
    names = {"a": "a", "A": "A~2", "a~2": "a~2~2", "x/y.1": "x/y.1", "../up": "__/up", "/etc/b": "etc/b", "": "_"}
    names |= {"C:\\c": "C_/c", "nul": "_nul", "q?": "q_", "a.txt/d": "a_txt/d", "病例 1": "病例 1", ".h": "_h"}
    ids = [*names, "a", "长" * 300, "长" * 301]
    with BratWriter(tmp_path / "out") as writer:
        for number, document_id in enumerate(ids):
            writer.write({"id": document_id, "text": str(number)})
    assert sorted(int(path.read_text()) for path in (tmp_path / "out").rglob("*.txt")) == list(range(len(ids)))
    for number, name in enumerate(names.values()):
        assert (tmp_path / "out" / f"{name}.txt").read_text() == str(number)
    assert [json.loads(line)["id"] for line in (tmp_path / "out" / MANIFEST).read_text().splitlines()][:-1] == ids
    assert not list(tmp_path.rglob("*.ann"))


def test_a_record_is_completed():
    record = {
        "text": TEXT,
        "entities": [
            {"type": "Drug", "start": 0, "end": 7, "attributes": [{"name": "Old"}, {"name": "New", "value": False}]},
            {"id": "T1", "type": "Disease", "offsets": [[14, 18]], "score": 0.5},
        ],
        "meta": {"ward": "7"},
    }
    drug = make_entity("T1_", "Drug", [(0, 7)], TEXT) | {"attributes": [{"name": "Old", "value": "true"}]}
    disease = make_entity("T1", "Disease", [(14, 18)], TEXT) | {"score": 0.5}
    assert parse_document(record, "a") == record | {"id": "a", "entities": [drug, disease], "relations": []}
    assert parse_document({"text": TEXT}, "a") == {"id": "a", "text": TEXT}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": None}, "string"),
        ({"entities": "aspirin"}, "list of objects"),
        ({"entities": [{"type": "X", "offsets": [0, 7]}]}, "form"),
        ({"entities": [{"type": "X", "offsets": [[0, 99]]}]}, "no span"),
        ({"entities": [{"type": "X", "offsets": [[1, 8]], "text": "aspirin"}]}, "quotes"),
        ({"entities": [{"offsets": [[0, 7]]}]}, "type"),
        ({"entities": [{"id": "a", "type": "X", "offsets": [[0, 7]]}] * 2}, "same id"),
        ({"entities": [{"type": "X", "offsets": [[0, 7]], "score": float("nan")}]}, "score"),
        ({"relations": [{"type": "R", "head": "T1", "tail": "T2"}]}, "ids"),
    ],
)
def test_an_invalid_record_names_its_cause(change, message):
    with pytest.raises(ClinrelError, match=message) as error:
        parse_document({"text": TEXT} | change, "a")
    assert "aspirin" not in str(error.value)


def test_a_line_with_a_lone_surrogate_is_utf8():
    document = {"id": "a", "text": "痛\ud83d"}
    assert serialize_document(document).encode() == '{"id": "a", "text": "痛\\ud83d"}'.encode()


def test_labels_that_brat_would_rename_are_named(tmp_path, caplog):
    entities = [make_entity(f"T{n}", name, [(0, 1)], "痛") for n, name in enumerate(["症状", "#Doses", "Non-drug"], 1)]
    with BratWriter(tmp_path) as writer:
        writer.write({"id": "a", "text": "痛", "entities": entities})
    assert "would rename 症状;" in caplog.text
    assert (tmp_path / "annotation.conf").read_text("utf-8").startswith("[entities]\nNon-drug\n_Doses\n症状\n")


@pytest.mark.parametrize("text", ["a dry\r\n\r\ncough", "a dry\n\ncough"])
def test_a_span_across_crlf_has_fragments_without_carriage_returns(tmp_path, text):
    document, report = read_brat_pair(
        tmp_path, "T1\tSymptom 2 6;7 8;9 14\tdry\r \r cough\r\nA1\tNegated T1\rA2\tOld T1\r", text
    )
    assert not report.issues
    assert [text[start:end] for start, end in document["entities"][0]["offsets"]] == ["dry", "cough"]
    assert len(document["entities"][0]["attributes"]) == 2


def test_an_end_past_the_text_does_not_shift_the_span(tmp_path):
    document, report = read_brat_pair(tmp_path, "T1\tSymptom 23 29\tfever\n")
    assert document is None and report.issues
