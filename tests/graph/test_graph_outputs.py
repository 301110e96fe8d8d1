import csv
import json
import re

import networkx as nx
import pytest
from playwright.sync_api import expect

from clinrel.commands.cli import main
from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.graph import writers
from clinrel.outputs.colors import get_type_color

SPECIAL_CHARACTERS = '😷 </script><script>document.title="ran"</script> \x0b\x00\uffff "a;b" \\ '
TRIALS = [
    ("Aim.\n{Hydroxychloroquine|Dr1} ({HCQ|Dr2}) for {COVID-19|Di>1,2}.", [0.9, 0.5]),
    (SPECIAL_CHARACTERS + "{HCQ|Dr1} in {SARS-CoV-2 infection|Di>1}", [0.7]),
    ("{=1+1|Dr1} and {<b>zinc\x01</b>|Dr2} for {Covid 19|Di>1,2}", [0.6, 0.4]),
    ("{头|b1}{痛|s>1}三日。", [None]),
]


def write_predictions(path, rows):
    with path.open("w", encoding="utf-8") as file:
        for number, (markup, scores) in enumerate(rows):
            document = parse_markup(f"{number:03}", markup)
            for relation, score in zip(document["relations"], scores, strict=True):
                relation["score"] = score
            print(json.dumps(document), file=file)
    return path


@pytest.fixture
def predictions(tmp_path):
    return write_predictions(tmp_path / "predictions.jsonl", TRIALS)


def run_graph(*arguments):
    return main(["graph", *map(str, arguments)])


def read_rows(path, encoding="utf-8-sig"):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file))


def test_csv_holds_edges_evidence_and_merges(predictions, tmp_path):
    assert run_graph(predictions, "--output", tmp_path / "g.csv") == 0
    assert [(row["head"], row["tail"], row["documents"], row["score"]) for row in read_rows(tmp_path / "g.csv")] == [
        ("COVID-19", "Hydroxychloroquine", "2", "0.8"),
        ("COVID-19", "'=1+1", "1", "0.6"),
        ("COVID-19", "<b>zinc </b>", "1", "0.4"),
        ("痛", "头", "1", ""),
    ]
    assert read_rows(tmp_path / "g.evidence.csv")[0] == {
        "edge": "e1",
        "head": "COVID-19",
        "relation": "Disease_Drug",
        "tail": "Hydroxychloroquine",
        "document": "000",
        "score": "0.9",
        "sentence": "Hydroxychloroquine (HCQ) for COVID-19.",
        "sentence_start": "5",
        "head_offsets": "[[34, 42]]",
        "tail_offsets": "[[5, 23]]",
    }
    assert {(row["mention"], row["rule"]) for row in read_rows(tmp_path / "g.merges.csv")} == {
        ("Covid 19", "spelling"),
        ("SARS-CoV-2 infection", "synonym table"),
        ("HCQ", "abbreviation in its document"),
        ("HCQ", "abbreviation in other documents"),
    }


def test_networkx_reads_the_graphml_back(predictions, tmp_path):
    assert run_graph(predictions, "--output", tmp_path / "g.graphml") == 0
    network = nx.read_graphml(tmp_path / "g.graphml")
    names = network.nodes(data="name")
    edges = {(names[head], names[tail]): data for head, tail, data in network.edges(data=True)}
    assert (len(network), len(edges)) == (6, 4)
    best = edges["COVID-19", "Hydroxychloroquine"]
    assert (best["relation"], best["documents"], best["score"]) == ("Disease_Drug", 2, 0.8)
    assert json.loads(best["evidence"])[1]["sentence"] == SPECIAL_CHARACTERS + "HCQ in SARS-CoV-2 infection"
    key_ids = re.findall(r'<key id="(\w+)"', (tmp_path / "g.graphml").read_text("utf-8"))
    assert len(key_ids) == len(set(key_ids)) > 0
    assert "score" not in edges["痛", "头"]
    assert read_rows(tmp_path / "g.graphml.merges.csv")


def test_neo4j_files_follow_the_header_format(predictions, tmp_path):
    assert run_graph(predictions, "--format", "neo4j", "--output", tmp_path / "db") == 0
    nodes, edges = (read_rows(tmp_path / "db" / name, "utf-8") for name in ("nodes.csv", "relationships.csv"))
    assert list(nodes[0]) == ["id:ID", "name", "type", "documents:int", "mentions:int", "aliases", ":LABEL"]
    assert list(edges[0]) == [":START_ID", ":END_ID", ":TYPE", "documents:int", "score:double", "evidence"]
    names = {node["id:ID"]: (node["name"], node[":LABEL"]) for node in nodes}
    assert (names[edges[1][":START_ID"]], names[edges[1][":END_ID"]]) == (("COVID-19", "Disease"), ("=1+1", "Drug"))
    assert [item["document"] for item in json.loads(edges[0]["evidence"])] == ["000", "001", "000"]
    assert len((tmp_path / "db" / "relationships.csv").read_text("utf-8").splitlines()) == 5


def test_the_summary_counts_what_the_filters_leave_out(predictions, capsys):
    assert run_graph(predictions, predictions, "--min-score", 0.55, "--min-documents", 2) == 0
    printed = capsys.readouterr().out
    assert "2 nodes and 1 edges from 4 documents" in printed
    assert "score under 0.55: 2" in printed and "edges in fewer than 2 documents: 2" in printed
    assert re.search(r"2 +0.80 +COVID-19 -> Hydroxychloroquine", printed)
    assert run_graph(predictions, "--about", "hcq", "--relation", "disease_drug") == 0
    assert re.findall(r"-> (\S+)", capsys.readouterr().out) == ["Hydroxychloroquine"]


def test_no_file_is_replaced_without_overwrite(predictions, tmp_path, capsys):
    existing = tmp_path / "g.nodes.csv"
    existing.write_text("name,synonym\n")
    assert run_graph(predictions, "--output", tmp_path / "g.csv") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_graph(predictions, "--output", tmp_path / "g.csv", "--synonyms", existing, "--overwrite") == 1
    assert existing.read_text() == "name,synonym\n" and not (tmp_path / "g.csv").exists()
    assert run_graph(predictions, "--output", tmp_path / "g.csv", "--overwrite") == 0
    assert len(read_rows(existing)) == 6


def test_unlabelled_text_is_refused(tmp_path, capsys):
    (tmp_path / "raw.jsonl").write_text('{"id": "1", "text": "Fever."}\n')
    assert run_graph(tmp_path / "raw.jsonl") == 1
    assert "clinrel extract" in capsys.readouterr().err


def test_the_explorer_leads_from_a_search_to_evidence(predictions, tmp_path, open_page):
    run_graph(predictions, "--output", tmp_path / "g.html")
    page = open_page(tmp_path / "g.html")
    expect(page.locator(".caveat")).to_contain_text('"studied in", not "works for"')
    page.locator(".node", has_text="<b>zinc </b>").locator("circle").click()
    expect(page.locator("#panel h2")).to_have_text("<b>zinc </b>")
    page.fill("#search", "hcq")
    page.click("#panel .row")
    expect(page.locator("#panel h2")).to_have_text("Hydroxychloroquine")
    page.click("#panel .row")
    expect(page.locator("mark")).to_have_text(["Hydroxychloroquine", "HCQ", "COVID-19", "HCQ", "SARS-CoV-2 infection"])
    expect(page.locator(".evidence").last).to_contain_text('</script><script>document.title="ran"</script>')
    assert page.title() != "ran"
    page.click("#overview")
    page.locator(".edge", has_text="痛 → 头").dispatch_event("click")
    expect(page.locator(".evidence")).to_contain_text("头痛三日。")


def test_the_explorer_filters_and_says_what_it_does_not_show(tmp_path, open_page):
    many = [(f"{{agent {number}|Dr1}} for {{gout|Di>1}}", [0.5]) for number in range(100)]
    run_graph(write_predictions(tmp_path / "many.jsonl", TRIALS + many), "--output", tmp_path / "g.html")
    page = open_page(tmp_path / "g.html")
    expect(page.locator("#status")).to_have_text("Showing 24 of 104 edges. Not shown: 80 ranked lower.")
    page.click("#more")
    expect(page.locator(".edge")).to_have_count(64)
    page.fill("#support", "2")
    expect(page.locator("#status")).to_have_text("Showing 1 of 104 edges. Not shown: 103 filtered out.")
    page.fill("#support", "1")
    page.get_by_label("Drug", exact=True).uncheck()
    expect(page.locator("#panel .row")).to_have_text([re.compile("痛 → 头")])
    page.select_option("#relation", "Disease_Drug")
    expect(page.locator(".edge")).to_have_count(0)


def test_invalid_records_stop_the_graph_unless_skipped(predictions, tmp_path, capsys, caplog):
    with predictions.open("a") as file:
        file.write('{"text": "cut\n{"text": "a", "entities": 7}\n')
    assert run_graph(predictions, "--output", tmp_path / "g.csv") == 1
    assert re.findall(r"jsonl:(\d)", capsys.readouterr().err) == ["5", "6"]
    assert not (tmp_path / "g.csv").exists()
    assert run_graph(predictions, "--output", tmp_path / "g.csv", "--skip_invalid") == 0
    assert re.findall(r"jsonl:(\d)", caplog.text) == ["5", "6"]
    assert len(read_rows(tmp_path / "g.csv")) == 4


def test_a_document_in_two_files_counts_once(predictions, tmp_path):
    assert (
        run_graph(predictions, write_predictions(tmp_path / "again.jsonl", TRIALS[:1]), "--output", tmp_path / "g.csv")
        == 0
    )
    assert read_rows(tmp_path / "g.csv")[0]["documents"] == "2"


@pytest.mark.parametrize(
    "table",
    ['"Name";"Synonym"\r\nPlaquenil;Hydroxychloroquine', "Drugs\n\nname\tsynonym\nPlaquenil\tHydroxychloroquine"],
)
def test_synonyms_as_spreadsheets_save_them(predictions, tmp_path, table):
    (tmp_path / "names.csv").write_text(table, "utf-8-sig", newline="")
    assert run_graph(predictions, "--synonyms", tmp_path / "names.csv", "--output", tmp_path / "g.csv") == 0
    assert read_rows(tmp_path / "g.csv")[0]["tail"] == "Plaquenil"


@pytest.mark.parametrize("output_format", ["csv", "graphml", "neo4j", "html"])
def test_no_text_writes_no_sentence(predictions, tmp_path, output_format):
    assert run_graph(predictions, "--no-text", "--format", output_format, "--output", tmp_path / "out" / "g") == 0
    content = "".join(path.read_text("utf-8") for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert "Hydroxychloroquine" in content
    assert "三日" not in content and "for COVID-19" not in content


def test_a_failed_write_keeps_every_earlier_file(predictions, tmp_path, monkeypatch):
    run_graph(predictions, "--output", tmp_path / "g.csv")
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(writers, "_get_evidence_fields", raise_disk_full)
    assert run_graph(predictions, "--output", tmp_path / "g.csv", "--overwrite", "--min-documents", 2) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_reload_and_back_restore_the_explorer_state(tmp_path, open_page):
    many = [(f"{{agent {number}|Dr1}} for {{chronic gout|Di>1}}", [0.5]) for number in range(100)]
    run_graph(write_predictions(tmp_path / "many.jsonl", TRIALS + many), "--output", tmp_path / "g.html")
    page = open_page(tmp_path / "g.html")
    page.select_option("#relation", "Disease_Drug")
    page.get_by_label("部位").uncheck()
    page.fill("#search", "gout chronic")
    page.reload()
    expect(page.locator("#panel .row")).to_have_text([re.compile("chronic gout")])
    expect(page.locator("#panel .name")).to_have_attribute("style", re.compile(re.escape(get_type_color("Disease"))))
    page.click("#panel .row")
    page.click("#more")
    page.get_by_text("List more").click()
    row = page.locator("#panel .row").nth(70)
    row.click()
    expect(page.locator(".evidence")).to_have_count(1)
    for restore_view in (page.go_back, page.reload):
        restore_view()
        expect(row).to_be_in_viewport()
        expect(page.locator(".edge")).to_have_count(80)
        expect(page.locator("#relation")).to_have_value("Disease_Drug")
        expect(page.get_by_label("部位")).not_to_be_checked()
    page.go_back()
    expect(page.locator("#search")).to_have_value("gout chronic")
