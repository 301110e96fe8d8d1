import csv
import json

import pytest
from annotated import make_visit_note
from playwright.sync_api import expect

from clinrel.commands.cli import main

MARKUP = "</script><img src=x.png>"


@pytest.fixture
def run_timeline(tmp_path):
    documents = [
        make_visit_note("😀家住河西，<头痛 甚>，<纳呆>，<脉弦>。", "n1", patient="=p1", day="2024-03-02"),
        make_visit_note("<头疼>，<咳嗽>，<口苦>。", "n2", patient=MARKUP, day="2024-03-03"),
        make_visit_note("<头痛 improved>减，余症悉除。", "n3", patient="=p1", day="2024-03-09"),
        make_visit_note("未到。", "n4", patient=MARKUP, day="2024-03-10"),
    ]
    source = tmp_path / "predictions.jsonl"
    source.write_text("".join(json.dumps(document) + "\n" for document in documents))

    def run(name, *options, expected_status=0):
        arguments = ["--output", str(tmp_path / name), "--patient-column", "patient", "--date-column", "day"]
        assert main(["timeline", str(source), *arguments, *options]) == expected_status
        return tmp_path / name

    return run


def test_jsonl_has_one_line_per_patient_and_no_sentences(run_timeline):
    content = run_timeline("out.jsonl").read_text("utf-8")
    first, second = map(json.loads, content.splitlines())
    assert (first["patient"], second["patient"]) == ("=p1", MARKUP)
    assert first["symptoms"][1]["observations"][1] == {
        **{"visit": 2, "status": "absent", "change": "resolved", "severity": []},
        **{"offsets": [[4, 8]], "inferred": True},
    }
    assert "河西" not in content and "efficacy" not in content


def test_csv_has_one_row_per_visit_and_symptom(run_timeline):
    with run_timeline("out.csv", "--efficacy").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert all(name.isidentifier() and name.isascii() for name in rows[0])
    names = "visit", "date", "term", "change", "score", "outcome", "estimated_efficacy"
    assert [[row[name] for name in names] for row in rows if row["patient"] == "'=p1"] == [
        ["1", "2024-03-02", "头痛", "", "3", "improved", "有效"],
        ["1", "2024-03-02", "纳差", "", "2", "resolved", "有效"],
        ["1", "2024-03-02", "脉弦", "", "", "not recorded", "有效"],
        ["2", "2024-03-09", "头痛", "improved", "2", "improved", "有效"],
        ["2", "2024-03-09", "纳差", "resolved", "0", "resolved", "有效"],
    ]
    assert (rows[-1]["document"], rows[-1]["term"]) == ("n4", "")


@pytest.mark.parametrize("name", ["out.csv", "out.html"])
def test_no_text_omits_every_sentence(run_timeline, name):
    assert "河西" in run_timeline(name).read_text("utf-8")
    assert "河西" not in run_timeline(name, "--no-text", "--overwrite").read_text("utf-8")


def test_a_failure_keeps_the_earlier_file(run_timeline, capsys):
    path = run_timeline("out.csv")
    content = path.read_bytes()
    run_timeline("out.csv", expected_status=1)
    run_timeline("out.csv", "--overwrite", "--date-column", "other", expected_status=1)
    run_timeline("predictions.jsonl", "--overwrite", expected_status=1)
    run_timeline("out.txt", expected_status=1)
    assert "--keep-column other" in capsys.readouterr().err
    assert path.read_bytes() == content
    assert sorted(file.name for file in path.parent.iterdir()) == ["out.csv", "predictions.jsonl"]


def test_a_grid_cell_opens_its_sentence(run_timeline, open_page):
    page = open_page(run_timeline("out.html", "--efficacy"))
    expect(page.locator(".patient h2")).to_have_text(["=p1", MARKUP])
    card = page.locator(".patient").first
    expect(card.locator("header")).to_contain_text(["有效score 5 → 2 (60% lower)"])
    expect(card.locator("header")).to_contain_text("an estimate from the notes")
    expect(card.locator("tbody tr")).to_have_text(
        ["头痛present甚(3)↓ improved(2)improved", "纳差present(2)✓ resolved(0)resolved", "脉弦present–not recorded"]
    )
    card.locator(".cell").first.click()
    expect(card.locator(".evidence p")).to_have_text("😀家住河西，头痛甚，纳呆，脉弦。")
    expect(card.locator("mark")).to_have_text("头痛")
    card.locator(".cell.inferred").click()
    expect(card.locator("mark")).to_have_text("余症悉除")


def test_the_cohort_view_counts_outcomes_and_links_to_patients(run_timeline, open_page):
    page = open_page(run_timeline("out.html", "--efficacy", "--no-text"))
    page.get_by_role("link", name="Cohort").click()
    expect(page.locator("#grades td.number:nth-child(2)")).to_have_text(["0", "0", "1", "0", "1"])
    row = page.locator("#symptoms tr", has_text="头痛")
    expect(row.locator("td.number")).to_have_text(["2", "100%", "2", "0", "1", "0", "0", "1"])
    row.locator("a").last.click()
    page.reload()
    expect(page.locator(".patient h2")).to_have_text([MARKUP])
    page.locator(".cell").first.click()
    expect(page.locator(".evidence p")).to_have_text("Characters 0–2")
    page.locator("#selection").click()
    page.get_by_label("Search").fill("纳差")
    expect(page.locator(".patient h2")).to_have_text(["=p1"])
    for _ in range(3):
        page.go_back()
    expect(row).to_be_visible()
