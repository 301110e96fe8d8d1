"""CSV and xlsx as people and spreadsheets save them."""

import datetime
import re
import zipfile

import openpyxl
import pytest

from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.modeling.documents import ClinrelError

EXPECTED = [{"id": "000123", "text": "Fever, then cough"}, {"id": "2", "text": "头痛"}]


def read_table(path, content=None, report=None, **options):
    if content is not None:
        path.write_bytes(content.encode(errors="surrogateescape"))
    return list(read_documents([path], ReadOptions(**options), report))


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n000123,"Fever, then cough"\n2,头痛',
        '\ufeffID, Text\r\n000123, "Fever, then cough"\r\n\r\n,\r\n2, 头痛\r\n',
        "id;text;\r000123;Fever, then cough;\r2;头痛;\r",
        "sep=;\nid;text\n000123;Fever, then cough\n2;头痛\n",
        "Note Text\tNote ID\nFever, then cough\t000123\n头痛\t2\n",
        "Notes\nExported:|2024-01-02\n\nid|note\n000123|Fever, then cough\nid|note\n2|头痛\n",
        ',编号,姓名,现病史\n0,000123,张三,"Fever, then cough"\n1,2,李四,头痛\n',
        'id,age,hpi\n000123,54,"Fever, then cough"\n2,7,头痛\n',
    ],
)
def test_saved_forms_give_the_same_documents(tmp_path, content):
    assert read_table(tmp_path / "n.CSV", content) == EXPECTED


def test_one_column_needs_no_quotes(tmp_path):
    assert [d["text"] for d in read_table(tmp_path / "n.csv", "text\nFever, then cough\nrash\n")] == [
        "Fever, then cough",
        "rash",
    ]


def test_chosen_columns(tmp_path):
    content = 'Case No,Complaint,History,Ward\n007,fever,"two\r\ndays",3\n,,,4\n'
    options = {"text_columns": ("complaint", "history"), "id_column": "case_no", "keep_columns": ("ward",)}
    assert read_table(tmp_path / "n.csv", content, **options) == [
        {"id": "007", "text": "fever\ntwo\r\ndays", "meta": {"ward": "3"}},
        {"id": "n:2", "text": "", "meta": {"ward": "4"}},
    ]


def test_another_column_of_text_is_reported(tmp_path):
    report = ReadReport()
    content = "id,title,abstract\n1,Aspirin in fever,We gave aspirin to adults with fever\n"
    assert read_table(tmp_path / "n.csv", content, report)[0]["text"].startswith("We gave")
    assert '"title"' in next(iter(report.counts))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,主诉,现病史\n1,头身强痛三日,三日前受凉后发热\n", {}, "`text_columns` .*id, 主诉, 现病史"),
        ("id,notes,hpi\n1,ok,fever for two days\n", {}, "`text_columns` .*id, notes, hpi"),
        ("visit,exam,plan\n1,lungs are clear,rest at home\n2,a,b\n", {}, "visit, exam, plan"),
        ("id,text\n1,a\n", {"text_columns": ("body",)}, "no column .body..*id, text"),
        ("id,text\n1,a\n", {"keep_columns": ("ward",)}, "no column .ward..*`keep_columns`"),
        ("id,text,text\n1,a,b\n", {}, "2 columns are named .text."),
    ],
)
def test_an_ambiguous_or_unknown_column_raises_with_a_lenient_report(tmp_path, content, options, message):
    with pytest.raises(ClinrelError, match=message):
        read_table(tmp_path / "n.csv", content, ReadReport(strict=False), **options)


@pytest.mark.parametrize("options", [{}, {"text_columns": ("body",)}])
@pytest.mark.parametrize(
    "content",
    [
        "SECRET has fever\nrash\n",
        "n1,SECRET\nn2,rash\nn3,cough\n",
        "1,note,SECRET\n2,report,rash\n",
        "a,note,SECRET\nb,note,rash\n",
        "a,note,SECRET has a fever\nb,letter,a rash on the arm\n",
        "ward_a,SECRET has a fever\nward_b,a rash on the arm\n",
    ],
)
def test_a_headerless_table_is_rejected_without_quoting_it(tmp_path, content, options):
    with pytest.raises(ClinrelError, match="`text_columns`") as caught:
        read_table(tmp_path / "n.csv", content, **options)
    assert "SECRET" not in str(caught.value).replace(str(tmp_path), "")


def test_invalid_rows_are_skipped_with_their_lines(tmp_path):
    content = 'id,text\n1,"a\nb"\n2,SECRET, more\n3,"SECRET" said\n4,SECRET\udcff\nSECRET\n5,c\n6,"SECRET\n7,d\n'
    report = ReadReport(strict=False)
    assert [d["text"] for d in read_table(tmp_path / "n.csv", content, report)] == ["a\nb", "c"]
    assert [issue.line for issue in report.issues] == [4, 5, 6, 7, 9]
    assert "by line 10" in report.issues[-1].message
    assert not any("SECRET" in issue.message for issue in report.issues)


def create_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_cells_read_as_excel_shows_them(tmp_path):
    day = datetime.date(2024, 3, 1)
    rows = [["Ward 3"], [], [None, "ID", "Text", "Seen"], [None, 123, "a_x000D_\nb", day], [None, 45.0], [None, 7, 9]]
    book = create_workbook(Notes=rows)
    book["Notes"]["B4"].number_format = "000000"
    book["Notes"]["B6"].number_format = '"P"00\\-00'
    book.save(tmp_path / "n.xlsx")
    assert read_table(tmp_path / "n.xlsx", keep_columns=("Seen",)) == [
        {"id": "000123", "text": "a\r\nb", "meta": {"Seen": "2024-03-01"}},
        {"id": "45", "text": "", "meta": {"Seen": ""}},
        {"id": "P00-07", "text": "9", "meta": {"Seen": ""}},
    ]


def test_sheets_that_continue_the_table_are_read(tmp_path):
    book = create_workbook(
        Cover=[["Notes"], ["made in March"]],
        Jan=[["notes", "date"], ["a", 1]],
        Feb=[["Ward", "NOTES"], [1, "b"]],
        Old=[["notes", "date"], ["c", 1]],
        Empty=[],
    )
    book["Old"].sheet_state = "hidden"
    book.save(tmp_path / "n.xlsx")
    report = ReadReport()
    assert read_table(tmp_path / "n.xlsx", report=report) == [
        {"id": "n:Jan:1", "text": "a"},
        {"id": "n:Feb:1", "text": "b"},
    ]
    assert list(report.counts.values()) == [2]


def test_errors_and_formulas_without_a_result_are_issues(tmp_path):
    rows = [["text", "other"], ["#NAME?"], ['="a"&"b"'], ["fine", "=1+1"], [None, 1], ["=A4"], ["last"]]
    book = create_workbook(Notes=rows)
    book["Notes"]["A5"].number_format = "@"
    book.save(tmp_path / "n.xlsx")
    report = ReadReport(strict=False)
    assert [d["text"] for d in read_table(tmp_path / "n.xlsx", report=report)] == ["fine", "", "last"]
    assert [issue.line for issue in report.issues] == [2, 3, 6]


def test_shared_strings_and_a_wrong_declared_size_inside_a_zip(tmp_path):
    create_workbook(Notes=[[0], [1]]).save(tmp_path / "plain.xlsx")
    strings = (
        '<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>text</t></si>'
        "<si><r><t>头</t></r><r><t>痛</t></r><rPh><t>tou</t></rPh></si></sst>"
    )
    declared = (
        '<Override PartName="/xl/strings.xml" '
        'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/></Types>'
    )
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "n.xlsx", "w") as shared:
        shared.writestr("xl/strings.xml", strings)
        for name in plain.namelist():
            part = re.sub(r'<Override PartName="/xl/sharedStrings[^>]*>', "", plain.read(name).decode())
            shared.writestr(name, part.replace('t="n"', 't="s"').replace("A1:A2", "A1").replace("</Types>", declared))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "n.xlsx", "n.xlsx")
    assert read_table(tmp_path / "all.zip") == [{"id": "n:1", "text": "头痛"}]


def test_a_file_that_is_not_a_workbook(tmp_path):
    with pytest.raises(ClinrelError, match=r"n\.xlsx: not an \.xlsx workbook"):
        read_table(tmp_path / "n.xlsx", "id,text\n")
