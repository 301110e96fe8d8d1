import pytest

from clinrel import read_documents, write_documents
from clinrel.datasets_scripts.reading import ReadReport

CONTENT = """
11|t|Zinc and rash.
11|a|Renal and liver failure followed a "flare".
11\t0\t4\tZinc\tChemical\tD015032
11\t15\t38\tRenal and liver failure\tDisease\tD051437|D017093\trenal failure|liver failure
11\t9\t13\trash\tDisease\t OMIM:123456+C536000
11\t50\t57\t flare \tDisease\t-1
11\tCID\tD015032\tD051437

12|t|Unlabelled.
12|a|
"""


@pytest.mark.parametrize("name", ["corpus.txt", "corpus.PubTator", "corpus"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_mentions_have_concepts(tmp_path, name, newline):
    (tmp_path / name).write_text(CONTENT, newline=newline)
    first, second = read_documents(tmp_path / name)
    assert first["text"] == 'Zinc and rash.\nRenal and liver failure followed a "flare".'
    assert [[tuple(concept.values()) for concept in entity["concepts"]] for entity in first["entities"]] == [
        [("MESH:D015032", "Zinc")],
        [("MESH:D051437", "renal failure"), ("MESH:D017093", "liver failure")],
        [("OMIM:123456", "rash"), ("MESH:C536000", "rash")],
        [],
    ]
    assert first["meta"] == {"concept_relations": [{"type": "CID", "head": "MESH:D015032", "tail": "MESH:D051437"}]}
    assert second == {"id": "12", "text": "Unlabelled."}


@pytest.mark.parametrize("name", ["copy.pubtator", "copy"])
def test_concept_ids_survive_pubtator_and_brat(tmp_path, name):
    def list_concept_ids(path):
        entities = next(read_documents(path))["entities"]
        return [(entity["offsets"], [concept["id"] for concept in entity.get("concepts", [])]) for entity in entities]

    (tmp_path / "corpus.txt").write_text(CONTENT.replace("OMIM:123456", "7157"))
    write_documents(read_documents(tmp_path / "corpus.txt"), tmp_path / name)
    assert list_concept_ids(tmp_path / name) == list_concept_ids(tmp_path / "corpus.txt")


def test_invalid_lines_are_reported(tmp_path):
    (tmp_path / "corpus.txt").write_text(CONTENT.replace("\t0\t4\t", "\t1\t5\t") + "a wrapped line\n")
    report = ReadReport(strict=False)
    (document,) = read_documents(tmp_path / "corpus.txt", report=report)
    assert len(document["entities"]) == 3
    assert [(issue.line, issue.whole_document) for issue in report.issues] == [(4, False), (12, True)]


def test_trailing_spaces_do_not_shift_mentions(tmp_path):
    (tmp_path / "corpus.txt").write_text(CONTENT.replace("\n", "  \n"))
    assert next(read_documents(tmp_path / "corpus.txt"))["entities"][1]["text"] == "Renal and liver failure"
