import csv
import io
import tracemalloc

import pytest
from annotated import make_annotated_document, make_tcm_note

from clinrel import ClinrelError, to_dataframe
from clinrel.outputs.results_page import write_results_page
from clinrel.outputs.spreadsheet import create_csv_writer
from clinrel.outputs.tables import write_findings_csv, write_relations_csv
from clinrel.outputs.terminal import format_document


def read_rows(write, documents):
    stream = io.StringIO(newline="")
    write(iter(documents), stream)
    return list(csv.DictReader(io.StringIO(stream.getvalue(), newline="")))


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas, harmless = ["=1+1", "+2", "-1+1", "@SUM(A1)", " =1", "\t1", "＝1"], [-3, 0.5, "-2.5", "a=b", 'x,"y"\nz']
    stream = io.StringIO(newline="")
    create_csv_writer(stream).writerows([formulas, harmless])
    stream.seek(0)
    assert list(csv.reader(stream)) == [[f"'{cell}" for cell in formulas], list(map(str, harmless))]


def test_a_relation_row_has_its_arguments_and_evidence(tmp_path):
    text = "First.\r\n=1+1 no left or right 头痛. Last."
    document = make_annotated_document(
        text, [("症状", "痛"), ("部位", "left", "头")], [("位于", 1, 2, 0.91237)], [1], "000123"
    )
    write_relations_csv([document], tmp_path / "out.csv")
    content = (tmp_path / "out.csv").read_bytes().decode()
    assert content.startswith("\ufeffdocument_id,")
    assert list(csv.DictReader(content[1:].splitlines())) == [
        {"document_id": "000123", "relation": "位于", "score": "0.9124", "evidence": "'=1+1 no left or right 头痛."}
        | {"head": "痛", "head_type": "症状", "head_attributes": "Negated", "head_id": "T1"}
        | {"tail": "left 头", "tail_type": "部位", "tail_attributes": "", "tail_id": "T2"}
        | {"head_offsets": "[[31, 32]]", "tail_offsets": "[[16, 20], [30, 31]]"}
    ]


def test_finding_rows():
    names = ("finding", "status", "body", "severity", "section", "evidence", "body_offsets")
    assert [[row[name] for name in names] for row in read_rows(write_findings_csv, [make_tcm_note()])] == [
        ["头痛", "present", "头", "强", "主诉", "主诉：头身强痛。", "[[3, 4]]"],
        ["身痛", "present", "身", "强", "主诉", "主诉：头身强痛。", "[[4, 5]]"],
        ["发热", "absent", "", "", "主诉", "无发热。", ""],
    ]


def test_meta_columns_may_appear_late_and_collide():
    metas = [{}, {"ward": "=A1"}, {"score": 7, "ward": ["内科"]}]
    rows = read_rows(write_relations_csv, [make_tcm_note() | {"meta": meta} for meta in metas])[::3]
    assert [(row["ward"], row["meta_score"], row["score"]) for row in rows] == [
        ("", "", "0.97"),
        ("'=A1", "", "0.97"),
        ('["内科"]', "7", "0.97"),
    ]


def test_long_evidence_is_truncated_around_the_relation():
    document = make_annotated_document(
        "x" * 50_000 + "头痛" + "y" * 50_000, [("症状", "痛"), ("部位", "头")], [("位于", 1, 2)]
    )
    assert read_rows(write_relations_csv, [document])[0]["evidence"] == f"…{'x' * 1000}头痛{'y' * 1000}…"


@pytest.mark.parametrize("write", [write_relations_csv, write_results_page])
def test_memory_stays_flat(write, tmp_path):
    def measure_peak_memory(count):
        tracemalloc.start()
        write(
            (make_annotated_document(f"ab{n:500}", [("A", "a"), ("B", "b")], [("R", 1, 2)]) for n in range(count)),
            tmp_path / "out",
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert measure_peak_memory(500) * 1.5 > measure_peak_memory(2500)


def test_the_terminal_table():
    note = make_tcm_note()
    note["relations"], note["findings"] = note["relations"][:1], note["findings"][::2]
    assert format_document(note).splitlines() == [
        "n1",
        "  RELATION  HEAD  TAIL  SCORE",
        "  位于      痛    头    0.97",
        "",
        "  FINDING  STATUS   SEVERITY  SECTION",
        "  头痛     present  强        主诉",
        "  发热     ABSENT             主诉",
        "",
        "  OTHER ENTITY  TYPE",
        "  身            部位",
    ]
    assert format_document({"id": "n2", "text": ""}) == "n2\n  nothing found"


def test_control_characters_are_escaped():
    text = "a\x1b[2J\r\n\u202eb"
    output = format_document(make_annotated_document(text, [("Drug", text)], negated=[1], document_id="\x9b1m"))
    assert output.replace("\n", "").isprintable()
    assert "a\\x1b[2J  \\u202eb [Negated]" in output


@pytest.mark.parametrize("write", [write_findings_csv, write_results_page])
def test_a_lone_surrogate_is_replaced(write, tmp_path):
    write([make_tcm_note() | {"meta": {"title": "cut \ud83d"}}], tmp_path / "out")
    assert "cut \ufffd" in (tmp_path / "out").read_text("utf-8")


@pytest.mark.parametrize("write", [write_findings_csv, write_relations_csv, write_results_page])
def test_an_interrupted_write_keeps_the_earlier_file(write, tmp_path):
    def iter_documents():
        yield make_tcm_note()
        raise KeyboardInterrupt

    (tmp_path / "out").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write(iter_documents(), tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("write", [write_findings_csv, write_relations_csv])
def test_sentences_can_be_omitted(write, tmp_path):
    write([make_tcm_note()], tmp_path / "out.csv", include_text=False)
    content = (tmp_path / "out.csv").read_text("utf-8-sig")
    assert "头" in content and "头身强痛" not in content and "evidence" not in content


def test_dataframes_have_terms_changes_and_concepts():
    note = make_tcm_note() | {"meta": {"ward": 3}}
    note["findings"][2] |= {"term": "发热", "change": "resolved"}
    note["entities"][0]["concepts"] = [{"id": "C1", "name": "head", "score": 0.9}, {"id": "C2", "name": "skull"}]
    documents = [make_annotated_document("", document_id="empty"), note]
    entities, relations, findings = (to_dataframe(documents, kind) for kind in ("entities", "relations", "findings"))
    assert entities.loc[0, ["entity", "offsets", "concept_id", "ward"]].tolist() == ["头", [[3, 4]], "C1", 3]
    assert entities["concept_id"].isna().tolist() == [False, True, True, True, True]
    assert relations.loc[0, ["tail_concept_name", "score"]].tolist() == ["head", 0.97]
    assert findings.loc[2, ["term", "status", "change"]].tolist() == ["发热", "absent", "resolved"]
    assert list(findings.columns) == list(read_rows(write_findings_csv, documents)[0])


def test_dataframe_of_no_rows_one_document_and_an_invalid_kind():
    assert "head" in to_dataframe([], "relations").columns
    assert len(to_dataframe(make_tcm_note(), "entities")) == 5
    with pytest.raises(ClinrelError, match="entities, relations, findings"):
        to_dataframe([], "entity")
