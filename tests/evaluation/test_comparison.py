import json
import subprocess
import sys
from dataclasses import replace

import pytest
from annotated import make_annotated_document
from playwright.sync_api import expect
from tiny_models import TRIALS, write_jsonl

from clinrel import ClinrelError, compare_models, evaluate_model, evaluate_predictions
from clinrel.commands.cli import main

DRUG, DISEASE = ("Drug", "Aspirin"), ("Disease", "sepsis")


def make_document(index, relations, entities=(DRUG, DISEASE)):
    return make_annotated_document(
        f"Aspirin for severe sepsis <b>{index}</b>", entities, relations, document_id=f"n{index}"
    )


def make_predictions(correct_count, total=100):
    return [
        make_document(index, [("Treats" if index < correct_count else "Causes", 1, 2, 0.9)]) for index in range(total)
    ]


GOLD = [make_document(index, [("Treats", 1, 2)]) for index in range(100)]


def test_saved_predictions_are_paired_by_text():
    predictions = [{**document, "id": f"row{index}"} for index, document in enumerate(make_predictions(70)[::-1])]
    result = evaluate_predictions([*predictions, make_document(100, [])], GOLD)
    assert (result.scores["relation"]["f1"], result.agreement, len(result.gold)) == (70, None, 100)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (make_predictions(5, total=99), "1 of 100 gold documents have no prediction, such as n99"),
        ([{**GOLD[0], "text": GOLD[0]["text"] + "\r\n"}], "document n0: the gold and predicted texts differ"),
        (GOLD[:5], "95 of 100 gold documents have no prediction.*`shared_only`"),
        ([make_document(100, [])], "100 of 100 gold documents have no prediction"),
    ],
)
def test_incomplete_predictions_are_an_error(predictions, message):
    with pytest.raises(ClinrelError, match=message):
        evaluate_predictions(predictions, GOLD)


def test_shared_documents_are_paired_when_their_ids_belong_to_other_gold_documents():
    renumbered = [{**document, "id": f"n{index}"} for index, document in enumerate(GOLD[50:55])]
    assert evaluate_predictions(renumbered, GOLD, shared_only=True).gold == GOLD[50:55]


def test_two_annotators_get_their_agreement_and_differences_without_torch(tmp_path):
    second = [GOLD[0], make_document(1, [("Treats", 1, 2)], [DRUG, ("Disease", "severe sepsis")])]
    write_jsonl(tmp_path / "first.jsonl", GOLD[:3])
    write_jsonl(tmp_path / "second.jsonl", second)
    script = "import sys; from clinrel.commands.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    argv = [sys.executable, "-c", script, "evaluate", "--predictions", "second.jsonl", "first.jsonl", "--shared-only"]
    process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = [" ".join(line.split()) for line in process.stdout.splitlines()]
    assert lines[0] == "first.jsonl: 2 documents" and "agreement of two annotators" in lines[1]
    assert "entity 75.0 75.0 75.0 4 4 3" in lines and "1 of 3 documents have only one set" in process.stderr
    assert "n1 second.jsonl entity Disease severe sepsis (12)" in lines
    assert "n1 first.jsonl relation Treats Aspirin (0) -> sepsis (19)" in lines


def test_unchanged_predictions_are_not_gold(trained, tmp_path, capsys):
    model, gold = trained["trials"], write_jsonl(tmp_path / "gold.jsonl", TRIALS)
    assert main(["extract", str(model), str(gold), "--output", str(tmp_path / "brat")]) == 0
    assert main(["evaluate", str(model), str(tmp_path / "brat")]) == 0
    assert "agreement, not accuracy" in capsys.readouterr().out
    (tmp_path / "brat" / "trial3.ann").write_text("T1\tDrug 0 8\tFerritin\n")
    result = evaluate_model(model, tmp_path / "brat")
    assert (result.agreement, len(result.gold), result.scores["entity"]["f1"]) == (None, 1, 0)
    assert result.trained_document_count == 1


def test_the_bootstrap_is_paired():
    # The two unpaired intervals, about 50-70 and 56-74, overlap; but B is never worse than A on any document.
    relation = compare_models(make_predictions(60), make_predictions(65), GOLD).differences["relation"]
    assert (relation["a"], relation["b"], relation["difference"]) == (60, 65, 5)
    assert relation["interval"] == pytest.approx([1, 9.5], abs=1)
    reverse = compare_models(make_predictions(65), make_predictions(60), GOLD).differences["relation"]
    assert reverse["interval"] == pytest.approx([-bound for bound in relation["interval"][::-1]])


def test_a_model_is_compared_with_saved_predictions(trained, corpus_files, tmp_path, capsys):
    saved = write_jsonl(tmp_path / "saved.jsonl", [{**document, "relations": []} for document in TRIALS])
    argv = ["compare", str(saved), str(trained["trials"]), str(corpus_files["trials"])]
    assert main([*argv, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["relation"]["difference"], summary["entity"]["difference"]) == (100, 0)
    assert summary["changes"] == {"fixed": sum(len(document["relations"]) for document in TRIALS), "regressed": 0}
    assert main(argv) == 0
    assert "B is better" in capsys.readouterr().out
    assert main([*argv, "--report", str(saved), "--overwrite"]) == 1


def test_the_comparison_page_lists_fixes_and_regressions(open_page, tmp_path):
    second = make_predictions(3, total=4)
    second[0]["relations"] = []
    compare_models(make_predictions(2, total=4), second, GOLD[:4]).write_report(
        tmp_path / "page.html", ("<old>", "new")
    )
    page = open_page(tmp_path / "page.html")
    expect(page.locator(".bar")).to_contain_text("A: <old> · B: new")
    expect(page.locator("[data-kind=relation] .total .number")).to_have_text(["50.0", "57.1", "+7.1", "4"])
    page.locator("#scores tr", has_text="Treats").click()
    expect(page.locator(".verdict")).to_have_text(["regressed", "fixed"])
    page.get_by_label("Outcome").select_option(label="regressed")
    expect(page.locator(".note")).to_have_text(["Only A finds this gold annotation."])
    assert "".join(page.locator(".line > span").all_text_contents()) == GOLD[0]["text"]


def test_the_report_shows_caveats_and_the_learning_curve_but_no_unscored_kind(open_page, tmp_path):
    entities_only = [make_document(index, []) for index in range(3)]
    curve = [
        {"documents": count, "f1": {"entity": f1, "relation": f1 / 2}} for count, f1 in [(5, 40), (10, 60), (20, 70)]
    ]
    result = replace(evaluate_predictions(entities_only, entities_only), learning_curve=curve)
    result.write_report(tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    expect(page.locator(".caveat")).to_contain_text("agreement of two annotators")
    expect(page.locator("#learning-curve .relation .value")).to_have_text(["20.0", "30.0", "35.0"])
    points = [circle.bounding_box() for circle in page.locator("#learning-curve .entity circle").all()]
    assert points[0]["x"] < points[1]["x"] < points[2]["x"] and points[0]["y"] > points[1]["y"] > points[2]["y"]
    expect(page.locator("[data-kind=relation], #curve, #causes")).to_have_count(0)
