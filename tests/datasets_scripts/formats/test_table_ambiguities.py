"""Tables and records whose header, text column or sheet can be mistaken."""

import json

import pytest
from test_reader_tables import create_workbook, read_table

from clinrel import ClinrelError
from clinrel.commands.cli import main

NOTES = ["I have had a rash since Monday", "Fine", "The pain is worse at night"]


@pytest.mark.parametrize("category", ["text", "Report", "note", "主诉"])
@pytest.mark.parametrize("index", range(3))
def test_a_category_does_not_make_a_data_row_the_header(tmp_path, category, index):
    rows = [f"v{n},{category if n == index else 'phone'},{note}" for n, note in enumerate(NOTES)]
    documents = read_table(tmp_path / "n.csv", "\n".join(["id,channel,message", *rows]))
    assert [document["text"] for document in documents] == NOTES


@pytest.mark.parametrize("options", [{}, {"text_columns": ("body",)}, {"id_column": "key"}])
@pytest.mark.parametrize(
    "content",
    [
        "Person,Kind,Result\nAda,nurse,Has had a rash for days\nSECRET,Report,SECRET positive\n",
        "SECRET,Report,SECRET positive\nAda,nurse,Has had a rash for days\n",
        "SECRET,text,SECRET\nAda,nurse,Has had a rash for days\nBen,text,Has a new cough\n",
        "人员,类别,所见\n甲,查房,患者咳嗽三天伴发热\nSECRET,主诉,SECRET\n",
        "SECRET,unknown,SECRET\nAda,54,Has had a rash\nBen,61,Has a new cough\n",
        "Person,Kind,Result\nAda,nurse,Has had a rash\nSECRET,Photo ID,Report\nBen,nurse,Has a cough\n",
        "complaint\nHas had a rash for days\ntext\nSECRET\n",
    ],
)
def test_an_error_never_quotes_a_row_that_may_be_data(tmp_path, content, options):
    try:
        documents = read_table(tmp_path / "n.csv", content, **options)
    except ClinrelError as error:
        assert "SECRET" not in str(error).replace(str(tmp_path), "")
    else:  # only the first row was taken for the header
        assert len(documents) == content.count("\n") - 1


def test_a_requested_name_does_not_match_a_category(tmp_path):
    with pytest.raises(ClinrelError, match=r'no column "text".*id, channel, message'):
        read_table(tmp_path / "n.csv", "id,channel,message\n1,phone,A rash again\n2,text,Fine\n", text_columns="text")


def test_a_list_of_notes_is_the_text(tmp_path):
    (document,) = read_table(tmp_path / "n.jsonl", json.dumps({"id": 1, "bed": "B7", "notes": NOTES}))
    assert document["text"] == "\n".join(NOTES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.jsonl", '{"key": "a", "sentences": [["A", "rash"]]}'),
        ("n.jsonl", '{"ward": "East", "tokens": ["A", "rash"]}'),
        ("n.jsonl", '{"id": 1, "ward": "East", "visits": [{"said": "a rash since May"}], "x": 1}'),
        ("n.jsonl", '{"id": 1, "seen": "Mon 4 March 2024, 10:00 AM"}'),
        ("n.jsonl", '{"SECRET Smith": "a rash since May", "SECRET Jones": "a cough since June"}'),
        ("n.jsonl", '{"uid": "abc"}'),
        ("n.csv", "id,seen\n1,2024-03-04\n2,2024-03-05\n"),
        ("n.csv", "id,document\n1,D001\n2,D002\n"),
        ("n.csv", "id,patient\n1,Mary Ann Example\n"),
    ],
)
def test_an_id_a_name_or_a_date_is_never_the_text(tmp_path, name, content):
    with pytest.raises(ClinrelError, match="cannot tell which column") as error:
        read_table(tmp_path / name, content)
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    "texts",
    [
        ['"It burns, she said', "No rash", 'A 2" scar, 5\' 4"', "Rest"],
        ['"It burns', "No rash", "Rest"],
        ['"It burns" she said', '"Again', '"No rash', 'Height 64"'],
    ],
)
@pytest.mark.parametrize("row_format", ["{id}\t{text}\n", "{text}\t{id}\r\n"])
def test_quotes_in_an_unquoted_tsv_are_text(tmp_path, texts, row_format):
    rows = [row_format.format(id=f"n{index}", text=text) for index, text in enumerate(texts)]
    documents = read_table(tmp_path / "n.tsv", row_format.format(id="id", text="text") + "".join(rows))
    assert [document["text"] for document in documents] == texts


@pytest.mark.parametrize("text", ["Two\nlines", "Labs:\nNa\t140\nK\t4", "Plan:\n1.\tZinc\n2.\tRest"])
def test_a_quoted_tsv_cell_can_have_line_breaks_and_tabs(tmp_path, text):
    documents = read_table(tmp_path / "n.tsv", f'id\ttext\n1\t"{text}"\n2\tRest\n')
    assert [document["text"] for document in documents] == [text, "Rest"]


def test_stray_quotes_do_not_hide_an_invalid_row(tmp_path):
    with pytest.raises(ClinrelError, match="3: the row has 1 cells"):
        read_table(tmp_path / "n.tsv", 'id\ttext\n1\t"It burns\nat night\n2\tHeight 64"\n')


def test_a_multiline_cell_in_a_single_column_tsv_is_ambiguous(tmp_path):
    content = 'text\n"It burns, she said\nNo rash\nHeight 64"\nRest\n'
    with pytest.raises(ClinrelError, match="2: its quote closes on line 4"):
        read_table(tmp_path / "n.tsv", content)
    assert len(read_table(tmp_path / "n.csv", content)) == 2
    assert len(read_table(tmp_path / "n.tsv", content.replace("No rash", 'No ""rash""'))) == 2
    numbered = "".join(f"{index or 'id'}\t{line}\n" for index, line in enumerate(content.splitlines()))
    assert len(read_table(tmp_path / "n.tsv", numbered)) == 4


@pytest.mark.parametrize("title", ["Export, March 2024", "Clinical notes, March 2024", "Notes, east ward, 2024"])
@pytest.mark.parametrize(
    ("header", "row_format"), [("visit,message", "{},{}"), ("patient,date,note", "Ada,2024-03-0{},{}")]
)
def test_a_title_can_contain_the_separator(tmp_path, title, header, row_format):
    rows = [row_format.format(number, note) for number, note in enumerate(NOTES, 1)]
    documents = read_table(tmp_path / "n.csv", "\n".join([title, header, *rows]))
    assert [document["text"] for document in documents] == NOTES


DATA_SHEET = [["MRN", "Ward", "HPI"], ["A1", "East", NOTES[0]], ["A2", "West", NOTES[2]]]


@pytest.mark.parametrize(
    "other",
    [
        {"Sheet2": [["Name", "Description"], ["MRN", "The record number"], ["HPI", "History of present illness"]]},
        {"Codes": [["id", "text"], [1, "Seen in the east ward"]]},
        {"Read me": [["ID", "Text"], [1, "Exported for research use only"]]},
    ],
)
def test_a_codebook_is_not_read(tmp_path, other):
    create_workbook(**other, Sheet1=DATA_SHEET).save(tmp_path / "n.xlsx")
    assert [document["text"] for document in read_table(tmp_path / "n.xlsx")] == NOTES[::2]


def test_two_tables_with_text_need_a_decision(tmp_path):
    create_workbook(A=DATA_SHEET, B=[["ID", "Notes"], [1, "Exported for research use"]]).save(tmp_path / "n.xlsx")
    with pytest.raises(ClinrelError, match=r"\[A\], \[B\]"):
        read_table(tmp_path / "n.xlsx")
    assert len(read_table(tmp_path / "n.xlsx", text_columns="HPI")) == 2


def test_merged_cells_apply_to_each_of_their_rows(tmp_path):
    rows = [["id", "text", "ward"], ["P1", "a", "East"], [None, "b"], ["P2", "c", "West"], [None, None, "North"]]
    workbook = create_workbook(Notes=rows)
    for cells in ("A2:A3", "C2:C3", "A4:A5", "B4:B5"):
        workbook["Notes"].merge_cells(cells)
    workbook.save(tmp_path / "n.xlsx")
    assert [tuple(d.values()) for d in read_table(tmp_path / "n.xlsx")] == [("P1", "a"), ("P1~2", "b"), ("P2", "c")]
    assert read_table(tmp_path / "n.xlsx", keep_columns="ward")[1]["meta"] == {"ward": "East"}


def test_repeated_id_columns_form_a_composite_id(tmp_path, capsys):
    (tmp_path / "n.csv").write_text("patient,visit,text\nP1,1,a\nP2,1,b\n,,c\n")
    assert main(["convert", str(tmp_path / "n.csv"), "--id-column", "patient", "--id-column", "visit"]) == 0
    assert [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()] == ["P1_1", "P2_1", "n:3"]


@pytest.mark.parametrize("preamble", ["# Exported: today\n# Source: ward\n", "Notes of ward 3\n", "Notes\n\n"])
def test_a_single_column_can_have_a_title(tmp_path, preamble):
    documents = read_table(tmp_path / "n.csv", preamble + "\n".join(["text", *NOTES]))
    assert [document["text"] for document in documents] == NOTES


@pytest.mark.parametrize(
    "content", ["kind,text\nsms,text\nsms,ok", "0,text\n1,text\n2,ok", "Hospital,General\n\nward,text\nA,text 1\nB,ok"]
)
def test_short_texts_are_read_from_their_own_column(tmp_path, content):
    assert [document["text"][:4] for document in read_table(tmp_path / "n.csv", content)] == ["text", "ok"]
