"""ClinicalTrials.gov downloads in several pages, and the boundary between title and summary."""

import json
import shutil

import pytest

from clinrel import ClinrelError, read_documents
from clinrel.modeling.sentences import split_sentences

HEADER = "NCT Number,Study Title,Brief Summary,Phases\n"


def build_study(number, title="Zinc in Fever", summary="We test zinc."):
    identification = {"nctId": f"NCT{number:08}", "briefTitle": title}
    return {"protocolSection": {"identificationModule": identification, "descriptionModule": {"briefSummary": summary}}}


def test_the_token_of_a_missing_page_is_reported(tmp_path, caplog):
    for number in (9, 10):
        page = {"studies": [build_study(number)], "nextPageToken": f"token{number}"}
        (tmp_path / f"page{number}.json").write_text(json.dumps(page))
    assert len(list(read_documents(tmp_path))) == 2
    assert "nextPageToken is 'token10'" in caplog.text
    caplog.clear()
    (tmp_path / "page11.json").write_text(json.dumps({"studies": [build_study(11)]}))
    assert len(list(read_documents(tmp_path))) == 3
    assert not caplog.text


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("later_name", ["studies_2.csv", "studies (1).csv"])
def test_later_csv_pages_use_the_header_of_the_first(tmp_path, later_name, is_zipped):
    directory = tmp_path / "pages"
    directory.mkdir()
    (directory / "studies.csv").write_text(HEADER + "NCT00000001,Zinc,We test zinc.,PHASE1\n")
    (directory / later_name).write_text("NCT00000002,Report,We test iron.,PHASE2\nNCT00000003,Tin,We test tin.,\n")
    documents = read_documents(shutil.make_archive(directory, "zip", directory) if is_zipped else directory)
    assert [(d["id"], d["text"], d["meta"]["trial"]["phases"]) for d in documents] == [
        ("NCT00000001", "Zinc\nWe test zinc.", ["PHASE1"]),
        ("NCT00000002", "Report\nWe test iron.", ["PHASE2"]),
        ("NCT00000003", "Tin\nWe test tin.", None),
    ]
    with pytest.raises(ClinrelError, match="pass the first page"):
        list(read_documents(directory / later_name))


@pytest.mark.parametrize("title", ["Zinc in acute fever", "Zinc for", "Zinc in Acute Fever"])
@pytest.mark.parametrize("summary", ["cough is measured", "to test zinc " * 20])
def test_no_sentence_spans_title_and_summary(tmp_path, title, summary):
    (tmp_path / "study.json").write_text(json.dumps(build_study(1, title, summary)))
    (document,) = read_documents(tmp_path / "study.json")
    assert split_sentences(document["text"]) == [(0, len(title)), (len(title) + 1, len(document["text"]))]
    assert document["text"][len(title) + 1 :] == summary.strip()


@pytest.mark.parametrize(
    "text",
    [
        "Zinc in Acute Fever\ncough is measured",
        "Zinc in acute fever\ncough is measured in adults for ten days in the ward",
        "Zinc in patients with\n" + "cough and " * 20,
    ],
)
def test_a_title_line_in_plain_text_ends_a_sentence(text):
    assert split_sentences(text)[0] == (0, text.index("\n"))


@pytest.mark.parametrize("cells", ["1200,2020-05", '"1,200",5/4/2020', "1.200E+03,43955", "1200.0,20200504"])
def test_numbers_that_a_spreadsheet_reformatted_are_parsed(tmp_path, cells):
    (tmp_path / "n.csv").write_text(
        f"NCT Number,Study Title,Brief Summary,Enrollment,Start Date\nNCT00000001,A,B,{cells}"
    )
    trial = next(read_documents(tmp_path / "n.csv"))["meta"]["trial"]
    assert (trial["enrollment"], trial["start_year"]) == (1200, 2020)
