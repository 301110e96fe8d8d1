import csv
import json
import re

import networkx as nx
import pytest
from playwright.sync_api import expect

from clinrel import build_graph
from clinrel.commands.cli import main
from clinrel.datasets_scripts.formats.markup import parse_markup

CONCEPTS = {
    "ARDS": [("MESH:D012128", "Respiratory Distress Syndrome")],
    "Actemra": [("MESH:C502936", "tocilizumab")],
    "tocilizumab": [("MESH:C502936", "tocilizumab")],
    "zinc": [("D015032", "Zinc")],
    "tonic": [("LOCAL:1", "tonic")],
    "flu and ARDS": [("MESH:D007251", "Influenza, Human"), ("MESH:D012128", "Respiratory Distress Syndrome")],
}
TRIALS = [
    ("{Actemra|Dr1} for {ARDS|Di>1}", ["PHASE2", "PHASE3"], "COMPLETED", 2020, 400, "Alder Pharma"),
    ("{tocilizumab|Dr1} for {ARDS|Di>1}", ["PHASE1"], "RECRUITING", 2015, 20, "Birch University"),
    ("{zinc|Dr1}, {tonic|Dr2}, {tea|Dr3} in {flu and ARDS|Di>1,2,3}", ["NA"], "TERMINATED", None, None, None),
]


def create_documents():
    documents = []
    for index, (markup, *values) in enumerate(TRIALS, 1):
        document = parse_markup(f"NCT{index:08}", markup)
        fields = ("id", "phases", "status", "start_year", "enrollment", "sponsor")
        document["meta"] = {"trial": dict(zip(fields, [document["id"], *values], strict=True))}
        for entity in document["entities"]:
            entity["concepts"] = [{"id": key, "name": name} for key, name in CONCEPTS.get(entity["text"], [])]
        for relation in document["relations"]:
            relation["score"] = 0.9
        documents.append(document)
    return documents


@pytest.fixture
def linked(tmp_path):
    (tmp_path / "linked.jsonl").write_text("\n".join(map(json.dumps, create_documents())))
    return str(tmp_path / "linked.jsonl")


def read_tsv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"))


def test_mentions_merge_by_identifier_and_unlinked_ones_join_by_name():
    graph = build_graph([*create_documents(), parse_markup("note", "{ACTEMRA|Dr}, {Tea|Dr}")])
    assert {node["name"]: (node["concept"], node["documents"]) for node in graph.network.nodes.values()} == {
        "Respiratory Distress Syndrome": ("MESH:D012128", 3),
        "Influenza, Human": ("MESH:D007251", 1),
        "tocilizumab": ("MESH:C502936", 3),
        "Zinc": ("MESH:D015032", 1),
        "tonic": ("LOCAL:1", 1),
        "Tea": (None, 2),
    }


def test_one_link_does_not_decide_for_many_unlinked_mentions():
    documents = [parse_markup(str(index), "{brain metastases|Di}") for index in range(3)]
    documents[0]["entities"][0]["concepts"] = [{"id": "MESH:D009362", "name": "Neoplasm Metastasis"}]
    nodes = build_graph(documents).network.nodes.values()
    assert [(node["concept"], node["documents"]) for node in nodes] == [(None, 2), ("MESH:D009362", 1)]


def test_a_symptom_with_two_findings_is_located_by_each():
    document = parse_markup("a", "{头|b1}{身|b2}{痛|s>1,2}")
    concepts = [{"id": "L:1", "name": "头痛"}, {"id": "L:2", "name": "身痛"}]
    document["entities"][2]["concepts"] = concepts
    document["findings"] = [
        {"symptom": "痛", "status": "present", "entities": ["T3", body_id], "concepts": [concept]}
        for body_id, concept in zip(("T1", "T2"), concepts, strict=True)
    ]
    graph = build_graph([document])
    names = graph.network.nodes(data="name")
    assert {(names[head], names[tail]) for head, tail, _ in graph.select_edges()} == {("头痛", "头"), ("身痛", "身")}


def test_kgx_edges_run_from_drug_to_disease_with_their_trials(linked, tmp_path, capsys):
    assert main(["graph", linked, "--format", "kgx", "--output", str(tmp_path / "kg")]) == 0
    nodes, edges = (read_tsv(tmp_path / "kg" / name) for name in ("nodes.tsv", "edges.tsv"))
    assert {node["id"]: node["category"] for node in nodes} == {
        **dict.fromkeys(("MESH:D012128", "MESH:D007251"), "biolink:Disease"),
        **dict.fromkeys(("MESH:C502936", "MESH:D015032"), "biolink:Drug"),
    }
    expected = {
        "subject": "MESH:C502936",
        "predicate": "biolink:in_clinical_trials_for",
        "object": "MESH:D012128",
        "agent_type": "text_mining_agent",
        "has_supporting_studies": "CLINICALTRIALS:NCT00000001|CLINICALTRIALS:NCT00000002",
        "max_research_phase": "clinical_trial_phase_2_to_3",
    }
    assert expected.items() <= edges[0].items()
    assert len({edge["id"] for edge in edges}) == 3
    printed = capsys.readouterr().out
    assert "without an identifier: 1" in printed and "no Biolink prefix: 1" in printed
    assert "lacks an identifier: 4" in printed


def test_kgx_does_not_state_that_an_adverse_effect_was_studied(tmp_path):
    document = create_documents()[0]
    document["relations"][0]["type"] = "Adverse-Effect"
    (tmp_path / "a.jsonl").write_text(json.dumps(document))
    assert main(["graph", str(tmp_path / "a.jsonl"), "--format", "kgx", "--output", str(tmp_path / "kg")]) == 0
    assert [edge["predicate"] for edge in read_tsv(tmp_path / "kg" / "edges.tsv")] == ["biolink:related_to"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--phase 3", [("1", "3", "2020")]),
        ("--phase 1,3", [("2", "3", "2015-2020")]),
        ("--status recruiting", [("1", "1", "2015")]),
        ("--min-year 2016 --max-year 2020", [("1", "3", "2020")]),
        ("--min-enrollment 21", [("1", "3", "2020")]),
        ("--sponsor birch", [("1", "1", "2015")]),
        ("--phase 4", []),
    ],
)
def test_trial_filters_select_the_supporting_documents(linked, capsys, options, expected):
    assert main(["graph", linked, "--about", "ARDS", *options.split()]) == 0
    assert re.findall(r"(\d) +0.90 +(\S+) +(\S+) .*tocilizumab \[MESH:C502936", capsys.readouterr().out) == expected


def test_edges_carry_trial_fields(linked, tmp_path):
    assert main(["graph", linked, "--output", str(tmp_path / "g.graphml")]) == 0
    edge = max(nx.read_graphml(tmp_path / "g.graphml").edges(data=True), key=lambda item: item[2]["documents"])[2]
    assert (edge["max_phase"], edge["first_year"], edge["enrollment"]) == (3, 2015, 420)
    assert (edge["statuses"], edge["sponsors"]) == ("COMPLETED | RECRUITING", "Alder Pharma | Birch University")


def test_the_explorer_filters_by_phase_and_links_to_the_registry(linked, tmp_path, open_page):
    main(["graph", linked, "--output", str(tmp_path / "g.html")])
    page = open_page(tmp_path / "g.html")
    page.locator(".node", has_text="MESH:D012128").locator("circle").click()
    expect(page.locator("#panel")).to_contain_text("Disease MESH:D012128")
    page.select_option("#phase", "3")
    page.reload()
    expect(page.locator("#panel .row")).to_have_text([re.compile("tocilizumab.*phase 3 · 20201$")])
    page.click("#panel .row")
    expect(page.locator(".evidence")).to_contain_text("completed · 2020 · 400 participants · Alder Pharma")
    expect(page.locator(".evidence a")).to_have_attribute("href", "https://clinicaltrials.gov/study/NCT00000001")
