import pytest
from annotated import make_annotated_document, make_tcm_note
from playwright.sync_api import expect

from clinrel.evaluation.analysis import bootstrap_intervals, compute_confusion, find_prediction_errors
from clinrel.evaluation.report_page import write_report

TEXT = "Intro. Aspirin for severe sepsis <script>alert(1)</script>"
DRUG, DISEASE = ("Drug", "Aspirin"), ("Disease", "sepsis")
GOLD = make_annotated_document(TEXT, [DRUG, DISEASE], [("Treats", 1, 2)])


@pytest.mark.parametrize(
    ("entities", "relations", "missed", "spurious"),
    [
        ([DRUG, DISEASE], [("Treats", 1, 2)], [], []),
        ([DRUG, DISEASE], [], ["pair not linked"], []),
        ([DRUG, ("Disease", "Intro")], [("Treats", 1, 2)], ["entity missed"], ["spurious entity"]),
        ([DRUG, ("Disease", "severe sepsis")], [("Treats", 1, 2)], ["wrong bounds"], ["wrong bounds"]),
        ([DRUG, ("Symptom", "sepsis")], [("Treats", 1, 2)], ["wrong entity type"], ["wrong entity type"]),
        ([DRUG, DISEASE], [("Causes", 1, 2)], ["wrong relation type"], ["wrong relation type"]),
        ([DRUG, DISEASE], [("Treats", 2, 1)], ["wrong direction"], ["wrong direction"]),
    ],
)
def test_each_error_has_its_cause(entities, relations, missed, spurious):
    predicted = make_annotated_document(TEXT, entities, relations)
    errors = list(find_prediction_errors(GOLD, predicted, predicted))
    assert [error.cause for error in errors if error.missed] == missed
    assert [error.cause for error in errors if not error.missed] == spurious


def test_only_correct_predictions_are_on_the_confusion_diagonal():
    wrong_link = make_annotated_document(TEXT, [DRUG, DISEASE], [("Causes", 1, 2)])
    wrong_entity = make_annotated_document(TEXT, [DRUG, ("Symptom", "sepsis")], [("Treats", 1, 2)])
    sides = [GOLD] * 3, [GOLD, wrong_link, wrong_entity]
    assert compute_confusion(*sides, "entity") == {
        ("Drug", "Drug"): 3,
        ("Disease", "Disease"): 2,
        ("Disease", "Symptom"): 1,
    }
    pairs = [("Treats", "Treats"), ("Treats", "Causes"), ("Treats", None), (None, "Treats")]
    assert compute_confusion(*sides, "relation") == dict.fromkeys(pairs, 1)


def test_intervals_are_seeded_and_resample_whole_documents():
    sides = [GOLD] * 100, [GOLD, make_annotated_document(TEXT)] * 50
    intervals = bootstrap_intervals(*sides)
    assert intervals == bootstrap_intervals(*sides)
    # The binomial interval of 50 in 100. Resampling the 200 entities one by one would give 43 to 57.
    assert intervals["entity", None]["recall"] == pytest.approx((40, 60), abs=1.5)
    assert intervals["relation", "Treats"]["precision"] == (100, 100)
    assert bootstrap_intervals([GOLD], [GOLD]) == {}


def test_the_report_shows_scores_curve_and_errors(open_page, tmp_path):
    candidates = [
        make_annotated_document(TEXT, [DRUG, DISEASE], [("Treats", 1, 2, 0.4)]),
        make_annotated_document(TEXT, [DRUG, DISEASE], [("Treats", 1, 2, 0.3)]),
        make_annotated_document(TEXT, [DRUG, ("Disease", "severe sepsis")], [("Treats", 1, 2, 0.9)]),
    ]
    write_report([GOLD] * 3, candidates, 0.4, tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    expect(page.locator(".notice")).to_contain_text("holds the documents' text")
    totals = page.locator("[data-kind=relation] .total .number")
    expect(totals).to_have_text(["50.0", "33.3", "40.0", "3", "2", "1"])
    assert "threshold 0.3: precision 66.7, recall 66.7, F1 66.7" in page.locator("#curve title").all_text_contents()
    expect(page.locator(".confusion[data-kind=relation] td")).to_have_text(["1", "2", "1", ""])
    expect(page.locator(".note").first).to_have_text("The model scores the link 0.300, below the threshold.")
    page.get_by_label("Error").select_option(label="spurious")
    page.get_by_label("Kind").select_option(label="relation")
    expect(page.locator(".note")).to_have_text(["The gold has “sepsis” in place of “severe sepsis”."])
    assert "".join(page.locator(".line > span").all_text_contents()) == TEXT.removeprefix("Intro. ")


def test_a_score_row_lists_its_errors(open_page, tmp_path):
    gold = [make_tcm_note()]
    predicted = make_tcm_note()
    predicted["relations"].pop()
    predicted["entities"][2]["type"] = "部位"
    predicted["entities"][4]["attributes"] = []
    predicted["findings"][2]["status"] = "present"
    write_report(gold, [predicted], 0.5, tmp_path / "report.html", predicted=[predicted])
    page = open_page(tmp_path / "report.html")
    for kind, label, expected_notes in [
        ("relation", "描述", ["The model has “强” as 部位."]),
        ("entity", "部位", ["The gold has “强” as 程度."]),
        ("entity", "症状", []),
        ("attribute_on_found", "Negated", ["The model has “发热” without Negated."]),
        ("finding", "Findings", ["The model has it as present.", "The gold has it as absent."]),
    ]:
        row = page.locator(f"#scores [data-kind={kind}] tr", has_text=label)
        row.click()
        expect(page.locator(".note")).to_have_text(expected_notes)
        expect(page.locator("#count")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Attribute")).to_have_value("Negated")


def test_findings_are_scored_only_at_the_models_threshold(tmp_path):
    path, notes = tmp_path / "report.html", [make_tcm_note()]
    write_report(notes, notes, 0.7, path)
    assert "Finding F1" not in path.read_text("utf-8")
    write_report(notes, notes, 0.5, path, predicted=notes)
    assert "Finding F1" in path.read_text("utf-8")


def test_a_report_of_no_labels(tmp_path):
    write_report([make_annotated_document("")] * 2, [make_annotated_document("")] * 2, 0.5, tmp_path / "report.html")
    assert "None did." in (tmp_path / "report.html").read_text("utf-8")
