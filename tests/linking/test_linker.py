import json
import pickle
import subprocess
import sys

import pytest
from huggingface_hub import constants

from clinrel import ClinrelError, EntityLinker, read_documents
from clinrel.commands.cli import main
from clinrel.datasets_scripts.formats.markup import parse_markup

TABLE = """id\tname\ttype\tsynonyms\txrefs
MESH:D003922\tDiabetes Mellitus, Type 1\tDisease\ttype 1 diabetes|autoimmune diabetes\t
MESH:D006980\tHyperthyroidism\tDisease\t\t
MESH:D001943\tBreast Neoplasms\tDisease\tbreast cancer\t
MESH:D010051\tOvarian Neoplasms\tDisease\tovarian cancer\t
MONDO:0006244\tHER2-positive breast cancer\tDisease\t\t
MESH:D011655\tPulmonary Embolism\tDisease\tPE\t
MESH:D011225\tPre-Eclampsia\tDisease\t\t
MESH:D014581\tUrticaria\tDisease\thives\t
OMIM:125853\tInsulin Resistance\tDisease\t\tMESH:D007333
MESH:C502936\ttocilizumab\tDrug\tActemra\t
MESH:D000069470\tVenlafaxine Hydrochloride\tDrug\t\t
MESH:D006886\tHydroxychloroquine\tDrug\t\t
LOCAL:1\tcalcium\tDrug\t\t
LOCAL:2\tcalcium\tItem\t\t
LOCAL:3\t头痛\tSymptom\t\t
LOCAL:4\t納差\tSymptom\t\t
LOCAL:5\t高血压\tDisease\t\t
"""
PUBTATOR = "1|t|The sugar sickness.\n1|a|None.\n1\t4\t18\tsugar sickness\tDisease\tD007333\n\n"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "cache"))
    (tmp_path / "table.tsv").write_text(TABLE, "utf-8")
    return tmp_path / "table.tsv"


def list_ids(concepts):
    return [concept["id"] for concept in concepts]


def link_markup(linker, markup):
    (document,) = linker.link_documents([parse_markup("d", markup)])
    return [list_ids(entity["concepts"]) for entity in document["entities"]]


@pytest.mark.parametrize(
    ("mention", "entity_type", "expected"),
    [
        ("ACTEMRA®", "Chemical", ["MESH:C502936"]),
        ("type I diabetes mellitus", "Disease", ["MESH:D003922"]),
        ("HER2+ breast cancer", "Disease", ["MONDO:0006244"]),
        ("ovarian tumours", "Disease", ["MESH:D010051"]),
        ("venlafaxine", "Drug", ["MESH:D000069470"]),
        ("hydroxychloroquine sulfate", "Drug", ["MESH:D006886"]),
        ("hydroxycloroquine", "Drug", ["MESH:D006886"]),
        ("breast and ovarian cancer", "Disease", ["MESH:D001943", "MESH:D010051"]),
        ("calcium", "Chemical", ["LOCAL:1"]),
        ("calcium", "Item", ["LOCAL:2"]),
        ("tocilizumab", "Gene", ["MESH:C502936"]),
        ("tocilizumab", "Disease", []),
        ("chloroquine", "Drug", []),
        ("sarilumab", "Drug", []),
        ("HIV", "Disease", []),
        ("HER2- breast cancer", "Disease", []),
        ("non-ovarian cancer", "Disease", []),
    ],
)
def test_mentions_link_to_the_expected_concepts(table, mention, entity_type, expected):
    assert list_ids(EntityLinker(table).link_mention(mention, entity_type)) == expected


@pytest.mark.parametrize(
    ("mention", "opposite"),
    [
        ("type 2 diabetes", "MESH:D003922"),
        ("hypothyroidism", "MESH:D006980"),
        ("HER2-negative breast cancer", "MONDO:0006244"),
        ("低血压", "LOCAL:5"),
        ("qqq", None),
    ],
)
def test_threshold_zero_gives_a_candidate_but_never_an_opposite(table, mention, opposite):
    (concept,) = EntityLinker(table, threshold=0).link_mention(mention, "Disease")
    assert concept["id"] != opposite
    assert EntityLinker(table).link_mention(mention, "Disease") == []


def test_a_document_defines_its_abbreviations(table):
    linker = EntityLinker(table)
    assert link_markup(linker, "{PE|Di} in pregnancy. We study preeclampsia (PE).") == [["MESH:D011225"]]
    assert link_markup(linker, "{pleural effusion|Di} ({PE|Di})") == [[], []]
    assert link_markup(linker, "{PE|Di} after surgery") == [["MESH:D011655"]]


def test_examples_add_names_through_xrefs(table, tmp_path):
    (tmp_path / "train.txt").write_text(PUBTATOR)
    assert EntityLinker(table).link_mention("Sugar sickness", "Disease") == []
    linker = EntityLinker(table, examples=tmp_path / "train.txt")
    assert list_ids(linker.link_mention("Sugar sickness", "Disease")) == ["OMIM:125853"]
    with pytest.raises(ClinrelError, match="no mention is linked"):
        EntityLinker(table, examples=[parse_markup("d", "{gout|Di}")])


def test_an_example_of_an_unlisted_concept_yields_to_the_vocabulary(table, tmp_path):
    rows = [("cardiotoxicity", "D066126"), ("tocilizumab", "C000001"), ("gout", "DOID:13189")]
    blocks = [f"2|t|{text}\n2|a|None.\n2\t0\t{len(text)}\t{text}\tDisease\t{key}\n\n" for text, key in rows]
    (tmp_path / "train.txt").write_text(PUBTATOR + "".join(blocks))
    linker = EntityLinker(table, tmp_path / "train.txt")
    assert [list_ids(linker.link_mention(text)) for text, _ in rows] == [["MESH:D066126"], ["MESH:C502936"], []]


def test_an_earlier_vocabulary_gives_the_identifier(table, tmp_path):
    (tmp_path / "first.csv").write_text("id,name,type,xrefs\nMONDO:0005492,urticaria,Disease,MESH:D014581\n")
    linker = EntityLinker([tmp_path / "first.csv", table])
    mentions = "{urticaria|Di}, {hives|Di}, {Actemra|Dr}"
    assert link_markup(linker, mentions) == [["MONDO:0005492"], ["MONDO:0005492"], ["MESH:C502936"]]


def test_chinese_findings_link_by_term(table):
    document = parse_markup("d", "{头|b1}{疼|s>1}，{不思饮食|s}")
    document["findings"] = [
        {"text": "头疼", "symptom": "疼", "body": "头", "status": "present", "entities": ["T2", "T1"]},
        {"text": "不思饮食", "symptom": "不思饮食", "body": None, "status": "present", "entities": ["T3"]},
    ]
    (linked,) = EntityLinker(table).link_documents([document])
    assert [list_ids(finding["concepts"]) for finding in linked["findings"]] == [["LOCAL:3"], ["LOCAL:4"]]
    assert [list_ids(entity["concepts"]) for entity in linked["entities"]] == [[], ["LOCAL:3"], ["LOCAL:4"]]
    assert "concepts" not in document["entities"][1] and "concepts" not in document["findings"][0]


def test_the_index_is_cached_by_content_and_rebuilt_if_damaged(table, tmp_path, caplog):
    caplog.set_level("INFO")
    EntityLinker(table)
    EntityLinker(table.copy(tmp_path / "copy.tsv"))
    assert caplog.text.count("Indexing") == 1
    (directory,) = (tmp_path / "cache" / "clinrel" / "vocabularies").iterdir()
    assert {path.suffix for path in directory.iterdir()} == {".npy"}
    (directory / "idf.npy").unlink()
    assert EntityLinker(table).link_mention("Actemra")
    table.write_text(TABLE.replace("Actemra", "atlizumab"), "utf-8")
    assert EntityLinker(table).link_mention("Actemra") == []


@pytest.mark.parametrize("output", ["linked.jsonl", "linked.pubtator", "linked"])
def test_the_command_writes_links_that_read_back(table, tmp_path, output):
    source = tmp_path / "in.jsonl"
    source.write_text(json.dumps(parse_markup("1", "{Actemra|Dr} works.\nNot in {gout|Di}.")))
    arguments = ["link", str(source), "--vocabulary", str(table), "--output", str(tmp_path / output)]
    assert main(arguments) == 0
    (document,) = read_documents([tmp_path / output])
    assert [list_ids(entity.get("concepts", [])) for entity in document["entities"]] == [["MESH:C502936"], []]
    assert main(arguments) == 1
    assert main([*arguments[:-1], str(table), "--overwrite"]) == 1
    assert table.read_text("utf-8") == TABLE


def test_evaluate_scores_gold_mentions_and_saved_links(table, tmp_path, capsys):
    gold = tmp_path / "gold.pubtator"
    gold.write_text(PUBTATOR + "2|t|Insulin resistance.\n2|a|None.\n2\t0\t18\tInsulin resistance\tDisease\tD007333\n")
    assert main(["evaluate", str(gold), "--vocabulary", str(table), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["links"]["overall"]
    assert (scores["precision"], scores["recall"], scores["mentions"]) == (100, 50, 2)
    linked = str(tmp_path / "linked.jsonl")
    assert main(["link", str(gold), "--vocabulary", str(table), "--output", linked]) == 0
    assert main(["evaluate", "--predictions", linked, str(gold), "--vocabulary", str(table)]) == 0
    assert "identifier: precision 100.0, recall 50.0" in capsys.readouterr().out


def test_a_linker_can_be_sent_to_another_process(table):
    linker = EntityLinker(table, threshold=0.5)
    restored = pickle.loads(pickle.dumps(linker))
    assert restored.fingerprint == linker.fingerprint
    assert list_ids(restored.link_mention("Actemra")) == ["MESH:C502936"]


def test_extract_links_its_predictions(trained, table, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(json.dumps(parse_markup("1", "{Actemra|Dr} for {hives|Di}")))
    arguments = ["extract", str(trained["trials"]), str(source), "--given-entities", "--output", str(output)]
    assert main([*arguments, "--vocabulary", str(table)]) == 0
    (document,) = read_documents([output])
    assert [list_ids(entity["concepts"]) for entity in document["entities"]] == [["MESH:C502936"], ["MESH:D014581"]]


def test_linking_imports_no_torch():
    code = "import sys, clinrel.linking.files, clinrel.commands.link; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
