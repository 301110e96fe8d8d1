"""Directories, ids, zips, standard input and limits."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from clinrel.commands.cli import _Parser
from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.datasets_scripts.formats import decoding, sources
from clinrel.datasets_scripts.reader import list_input_files, read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.modeling.documents import MAX_DOCUMENT_CHARACTERS, ClinrelError

FILES = {
    "b.txt": "Aspirin for fever",
    "b.ann": "T1\tDrug 0 7\tAspirin\n",
    "a/2024.01.TXT": "头痛",
    "a/rows.csv": "text\nfirst\nsecond\n",
    "annotation.conf": "[entities]",
    "scan.pdf": "%PDF",
    ".hidden/c.txt": "hidden",
    "__MACOSX/b.txt": "invalid",
    "~$notes.xlsx": "lock",
}


def make_directory(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def make_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def read_texts(*paths, report=None, **options):
    return [(document["id"], document["text"]) for document in read_documents(paths, ReadOptions(**options), report)]


@pytest.mark.parametrize("make", [make_directory, make_zip])
def test_a_directory_and_its_zip_give_the_same_documents(tmp_path, make):
    report = ReadReport()
    documents = list(read_documents([make(tmp_path / "corpus.zip", FILES)], report=report))
    assert [(document["id"], document["text"]) for document in documents] == [
        ("a/2024.01", "头痛"),
        ("a/rows:1", "first"),
        ("a/rows:2", "second"),
        ("b", "Aspirin for fever"),
    ]
    assert "entities" not in documents[0]
    assert [entity["text"] for entity in documents[-1]["entities"]] == ["Aspirin"]
    assert report.counts == {"files of an unsupported type (.pdf)": 1}


@pytest.mark.parametrize("make", [make_directory, make_zip])
def test_issues_name_their_file_and_reading_continues(tmp_path, make):
    files = {"a.ann": "", "b.txt": "fever", "b.ann": "T1\tDrug 0 3\txyz\n", "c.zip": "no zip", "d.txt": "fine"}
    root, report = make(tmp_path / "corpus.zip", files), ReadReport(strict=False)
    assert read_texts(root, report=report) == [("d", "fine")]
    assert [issue.path.replace("\\", "/").split("corpus.zip/")[1] for issue in report.issues] == [
        "a.ann",
        "b.ann",
        "c.zip",
    ]
    assert "a.txt" in report.issues[0].message and "b.txt" in report.issues[1].message
    with pytest.raises(ClinrelError, match=r"a\.txt"):
        read_texts(root)
    assert ("b", "fever") in read_texts(root, report=ReadReport(strict=False), labels=False)


def test_input_files_are_those_that_are_read(tmp_path):
    make_directory(tmp_path, FILES)
    names = [path.relative_to(tmp_path).as_posix() for path in list_input_files([tmp_path, "-"])]
    assert names == ["a/2024.01.TXT", "a/rows.csv", "b.ann", "b.txt"]
    assert list_input_files([tmp_path / "b.txt"]) == [tmp_path / "b.txt", tmp_path / "b.ann"]


def test_a_shell_glob_reads_each_document_once(tmp_path):
    make_directory(tmp_path, FILES)
    paths = [tmp_path / name for name in ("annotation.conf", "b.ann", "b.txt", "a/../b.txt")]
    assert read_texts(*paths) == [("b", "Aspirin for fever")]


def test_repeated_ids_become_unique(tmp_path):
    rows = "id,text\nn~2,three\nn,four\n"
    make_directory(tmp_path, {"x/n.txt": "one", "y/n.txt": "two", "rows.csv": rows})
    report = ReadReport()
    found = read_texts(tmp_path / "x", tmp_path / "y", tmp_path / "rows.csv", report=report)
    assert found == [("n", "one"), ("n~2", "two"), ("n~2~2", "three"), ("n~3", "four")]
    assert list(report.counts.values()) == [3]


def test_a_link_to_a_parent_directory_is_not_followed_forever(tmp_path):
    make_directory(tmp_path, {"a/n.txt": "one"})
    try:
        (tmp_path / "a/up").symlink_to(tmp_path)
    except OSError:
        pytest.skip("this system allows no links")
    assert read_texts(tmp_path) == [("a/n", "one")]


def test_invalid_arguments_raise_before_anything_is_read(tmp_path):
    make_directory(tmp_path, {"n.txt": "one", "scans/n.pdf": ""})
    for name, message in (
        ("gone", "no such file"),
        ("scans", "contains no supported file"),
        ("scans/n.pdf", r"cannot read \.pdf"),
    ):
        with pytest.raises(ClinrelError, match=message):
            read_documents([tmp_path / "n.txt", tmp_path / name], report=ReadReport(strict=False))
    with pytest.raises(ClinrelError, match="unknown `encoding`"):
        read_texts(tmp_path, encoding="gbx")


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("n.csv", "id,text\nn,头身强痛\n"), ("n.jsonl", '{"text": "头身强痛"}'), ("n.json", '[{"text": "头身强痛"}]')],
)
def test_another_encoding_needs_the_option(tmp_path, name, content, encoding):
    make_directory(tmp_path, {name: content.encode(encoding)})
    with pytest.raises(ClinrelError, match="`encoding`"):
        read_texts(tmp_path / name)
    assert read_texts(tmp_path / name, encoding=encoding)[0][1] == "头身强痛"


def test_zip_names_from_a_chinese_windows(tmp_path):
    path = make_zip(tmp_path / "notes.zip", {"abcd.txt": "头痛".encode("gbk")})
    path.write_bytes(path.read_bytes().replace(b"abcd", "病案".encode("gbk")))
    assert read_texts(path, encoding="gb18030") == [("病案", "头痛")]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("[**Name**] has fever\r\n", {}, [("stdin", "[**Name**] has fever\r\n")]),
        ("", {}, [("stdin", "")]),
        ('\ufeff{"id": 7, "text": "a"}\n{"text": "b"}\n', {}, [("7", "a"), ("stdin:2", "b")]),
        ('[\n {\n  "text": "a"}]', {}, [("stdin:1", "a")]),
        ("id\thpi\n7\ta\n", {"text_columns": ("hpi",)}, [("7", "a")]),
    ],
)
def test_standard_input(monkeypatch, content, options, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert read_texts("-", **options) == expected


def test_a_zip_that_expands_too_far_is_rejected(tmp_path, monkeypatch):
    path = make_zip(tmp_path / "big.zip", {"n.txt": "a" * 1_000_000})
    assert len(read_texts(path)) == 1
    monkeypatch.setattr(sources, "ZIP_BYTES_AT_ANY_RATIO", 1000)
    with pytest.raises(ClinrelError, match="expands more than 200 times"):
        read_texts(path)


def test_a_long_line_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_RECORD_CHARACTERS", 1000)
    make_directory(tmp_path, {"n.jsonl": '{"text": "a"}\n' + json.dumps({"text": "a" * 2000})})
    report = ReadReport(strict=False)
    assert read_texts(tmp_path, report=report) == [("n:1", "a")]
    assert [(issue.line, "longer than" in issue.message) for issue in report.issues] == [(2, True)]


def test_a_long_document_is_skipped_not_truncated(tmp_path):
    make_directory(tmp_path, {"n.csv": f"text\n{'a' * (MAX_DOCUMENT_CHARACTERS + 1)}\nshort\n"})
    report = ReadReport(strict=False)
    assert read_texts(tmp_path, report=report) == [("n:2", "short")]
    assert "10,000,000" in report.issues[0].message


def test_options_take_hyphens_or_underscores():
    parser = _Parser()
    add_read_arguments(parser)
    args = parser.parse_args(["--text-column", "a", "--text_column", "b", "--id_column", "c", "--keep-column", "d"])
    assert get_read_options(args, labels=False) == ReadOptions("utf-8", ("a", "b"), "c", ("d",), labels=False)


def test_the_reader_imports_no_large_library():
    code = "import sys, clinrel.datasets_scripts.reader; print({'numpy', 'openpyxl', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
