import random

import pytest
from annotated import make_annotated_document, make_finding, make_tcm_note
from playwright.sync_api import expect

from clinrel.modeling.documents import make_entity
from clinrel.outputs.colors import get_type_hue
from clinrel.outputs.passages import PART_LENGTH, split_document
from clinrel.outputs.results_page import write_results_page


@pytest.fixture
def open_results(open_page, tmp_path):
    def write_and_open(documents):
        write_results_page(iter(documents), tmp_path / "results.html")
        return open_page(tmp_path / "results.html")

    return write_and_open


def test_arrows_point_at_their_tails_and_negation_is_struck_through(open_results):
    page = open_results([make_tcm_note()])
    expect(page.locator("#totals")).to_have_text("1 document · 5 entities · 3 relations · 3 findings")
    assert sorted(page.locator(".label").all_text_contents()) == ["位于 0.60", "位于 0.97", "描述 0.80"]
    tip = page.locator(".arrow", has_text="痛 → 头").locator(".tip").bounding_box()
    tail = page.locator(".mention", has_text="头").bounding_box()
    assert tail["x"] < tip["x"] < tail["x"] + tail["width"]
    expect(page.locator(".finding")).to_have_text(["头痛强", "身痛强", "发热✕ absent"])
    expect(page.locator(".mention.denied")).to_have_text("发热")
    expect(page.locator(".mention.denied")).to_have_css("text-decoration-line", "line-through")
    page.locator(".finding").last.hover()
    expect(page.locator(".tag.active")).to_have_text("症状 · Negated")


def test_markup_stays_text(open_results):
    markup = "</script><script>document.title='run'</script><!--<img src=x.png>"
    document = make_annotated_document(
        markup, [(markup, "<script>"), ("B", "img")], [(markup, 1, 2)], (), markup, meta={"m": markup}
    )
    page = open_results([document])
    assert page.title() == "clinrel results"
    assert "".join(page.locator(".line > span").all_text_contents()) == markup
    expect(page.locator(".passage header > *")).to_have_text([markup, f"m: {markup}"])
    assert page.locator("img").count() == 0


def test_nested_and_discontinuous_entities_after_emoji(open_results):
    entities = [("Site", "left", "arm"), ("Site", "right arm"), ("Side", "right"), ("Sign", "𤸷")]
    page = open_results([make_annotated_document("😀👩‍⚕️ left or right arm 𤸷", entities, [("At", 4, 1)])])
    assert [text.strip() for text in page.locator(".mention").all_text_contents()] == ["left", "right", "", "arm", "𤸷"]
    inner, outer = (page.get_by_title(title).bounding_box() for title in ("right: Side", "right arm: Site"))
    assert outer["y"] < inner["y"] and outer["width"] > inner["width"]
    assert page.locator(".joint").count() == page.locator(".tip").count() == 1
    page.get_by_label("Search").fill("OR")
    expect(page.locator(".hit")).to_have_text("or")


def test_search_filters_and_pages_reach_every_document(open_results):
    page = open_results(
        [*(make_annotated_document(f"Case ({n}).", document_id=f"d{n}") for n in range(450)), make_tcm_note()]
    )
    page.get_by_label("Next page").click()
    expect(page.locator("#count")).to_have_text("21–40 of 451")
    expect(page.locator("h3").first).to_have_text("d20")
    page.get_by_label("Search").fill("case (437")
    expect(page.locator("h3")).to_have_text(["d437"])
    page.get_by_label("Finding").select_option(label="absent")
    expect(page.locator("#count")).to_have_text("No match")
    page.get_by_label("Search").fill("发热")
    expect(page.locator("h3")).to_have_text(["n1"])


def test_a_long_document_wraps_and_keeps_distant_relations(open_results):
    text = "alpha " + "word " * 100 + "beta " + "word " * 3000 + "omega"
    page = open_results(
        [
            make_annotated_document(
                text, [("A", "alpha"), ("B", "beta"), ("C", "omega")], [("Near", 1, 2), ("Far", 1, 3)]
            )
        ]
    )
    assert "".join(page.locator(".line > span").all_text_contents()) == text
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator(".arrow").count() == 2 and page.locator(".tip").count() == 1  # one arrow over two lines
    expect(page.locator(".distant")).to_contain_text("alphaFarin another partomega")


def make_headache_notes():
    """n1 denies 头痛 but has another present finding. n2 has 头痛 only as an assembled finding."""
    entities = [("部位", "头"), ("症状", "痛"), ("症状", "咳嗽")]
    findings = [make_finding("痛", "头", "absent", ["T2", "T1"]), make_finding("咳嗽", None, "present", ["T3"])]
    first = make_annotated_document(
        "无头痛，咳嗽。", entities, [("位于", 2, 1)], [2], findings=findings, meta={"ward": "头痛科"}
    )
    entities = [("部位", "头"), ("症状", "晕"), ("症状", "胀"), ("症状", "痛")]
    findings = [make_finding(symptom, "头", "present", [f"T{n}", "T1"]) for n, symptom in enumerate("晕胀痛", 2)]
    findings[0] |= {"term": "眩晕", "change": "improved"}
    relations = [("位于", number, 1) for number in (2, 3, 4)]
    return [first, make_annotated_document("头晕胀痛。", entities, relations, document_id="n2", findings=findings)]


def test_search_and_filters_hold_for_one_finding(open_results):
    page = open_results(make_headache_notes())
    page.get_by_label("Search").fill("头痛")
    expect(page.locator(".finding.match > span")).to_have_text(["头痛", "头痛"])
    page.get_by_label("Finding").select_option("present")
    expect(page.locator("h3")).to_have_text(["n2"])
    expect(page.locator(".finding.match")).to_have_text(["头痛"])
    expect(page.locator(".hit")).to_have_text(["头", "痛"])
    page.get_by_label("Change").select_option("improved")
    expect(page.locator("#count")).to_have_text("No match")
    page.get_by_label("Search").fill("眩晕")
    expect(page.locator(".finding.match")).to_have_text(["头晕→ 眩晕↓ improved"])


@pytest.mark.parametrize(
    ("fragment", "expected_ids"),
    [
        ("search=头痛&Attribute=Negated", ["n1"]),
        ("search=咳嗽&Attribute=Negated", []),
        ("search=头痛&Relation=位于", ["n1", "n2"]),
        ("search=咳嗽&Relation=位于", []),
        ("search=咳嗽&Entity=部位", []),
        ("search=头晕胀痛&Finding=present", ["n2"]),
        ("search=N2&Finding=present", ["n2"]),
        ("search=ward:头痛科&Finding=present", ["n1"]),
        ("search=咳嗽+无", ["n1"]),
        ("Finding=family", []),
    ],
)
def test_the_url_selects_documents(open_page, tmp_path, fragment, expected_ids):
    write_results_page(make_headache_notes(), tmp_path / "results.html")
    expect(open_page(tmp_path / "results.html", fragment).locator("h3")).to_have_text(expected_ids)


def test_search_and_filters_hold_for_one_relation_and_hide_other_arrows(open_results):
    entities = [("Disease", "gout"), ("Drug", "colchicine"), ("Item", "urate"), ("Drug", "naproxen")]
    relations = [("Disease_Drug", 1, 2), ("Disease_Item", 1, 3), ("Disease_Drug", 1, 4)]
    page = open_results([make_annotated_document("In gout, colchicine or naproxen, and urate.", entities, relations)])
    rows = page.locator(".relations tbody tr")
    expect(rows).to_have_count(3)
    page.get_by_label("Relation").select_option("Disease_Item")
    expect(page.locator(".label")).to_have_text(["Disease_Item"])
    page.get_by_label("Search").fill("colchicine gout")
    expect(page.locator("#count")).to_have_text("No match")
    page.get_by_label("Relation").select_option("Disease_Drug")
    expect(rows).to_have_text(["goutDisease_Drugcolchicine"])
    expect(page.locator(".hit")).to_have_text(["gout", "colchicine"])
    expect(page.locator(".hidden-count")).to_have_text("The filters hide 2 relations.")
    expect(page.locator(".arrow")).to_have_count(1)
    page.get_by_label("Arrows").uncheck()
    expect(page.locator(".arrow")).to_have_count(0)
    expect(rows).to_have_count(1)


def test_the_count_is_of_documents_and_words_match_across_parts(open_results):
    page = open_results(
        [make_annotated_document(f"alpha {'word ' * 9000}omega{n}", document_id=f"d{n}") for n in range(3)]
    )
    expect(page.locator("#count")).to_have_text("1–3 of 3")
    page.get_by_role("button", name="Show more").first.click()
    expect(page.locator(".passage").first).to_contain_text("omega0")
    page.reload()
    expect(page.locator(".passage").first).to_contain_text("omega0")
    page.get_by_label("Search").fill("omega1 alpha")
    expect(page.locator("#count")).to_have_text("1–1 of 1")
    expect(page.locator("h4")).to_have_text(["Part 1 of 12", "Part 12 of 12"])


def test_reload_and_back_restore_the_search_filters_and_position(open_results):
    page = open_results([make_tcm_note() | {"id": f"d{n}"} for n in range(50)])
    page.get_by_label("Search").fill("发热")
    page.get_by_label("Finding").select_option("absent")
    page.get_by_label("Next page").click()
    heading = page.get_by_role("heading", name="d35")
    heading.scroll_into_view_if_needed()
    for action in (page.reload, lambda: (page.get_by_label("Finding").select_option("present"), page.go_back())):
        action()
        expect(page.locator("#count")).to_have_text("21–40 of 50")
        expect(page.get_by_label("Search")).to_have_value("发热")
        expect(page.get_by_label("Finding")).to_have_value("absent")
        expect(heading).to_be_in_viewport()


def test_a_type_has_the_same_color_on_every_page(open_results):
    def get_drug_color(entities):
        tag = open_results([make_annotated_document("a b c", entities)]).locator(".tag", has_text="Drug").first
        return tag.evaluate("node => getComputedStyle(node).backgroundColor")

    color = get_drug_color([("Drug", "a")])
    assert color == get_drug_color([("Item", "a"), ("Item", "b"), ("Drug", "c")])
    assert color.endswith(f" {get_type_hue('Drug')})")


def test_no_documents(open_results):
    expect(open_results([]).locator("#count")).to_have_text("Nothing to show")


@pytest.mark.parametrize("seed", range(5))
def test_splitting_loses_no_text_entity_or_relation(seed):
    generator = random.Random(seed)
    text = "".join(generator.choices("头痛。", [1, 1, seed / 100], k=20_000))
    starts = sorted(generator.sample(range(len(text) - 90), 300))
    entities = [
        make_entity(f"T{n}", f"E{n}", [(at, at + generator.randint(1, 90))], text) for n, at in enumerate(starts)
    ]
    relations = [{"type": f"E{n} E{n + 1}", "head": f"T{n}", "tail": f"T{n + 1}"} for n in range(0, 300, 2)]
    parts = list(split_document({"id": "n1", "text": text, "entities": entities, "relations": relations}))
    assert "".join(part["text"] for part in parts) == text
    assert max(len(part["text"]) for part in parts) <= 2 * PART_LENGTH
    entity_texts = {entity["type"]: "" for entity in entities}
    for part in parts:
        for label, offsets, *_ in part["entities"]:
            entity_texts[label] += "".join(part["text"][start:end] for start, end in offsets)
    assert entity_texts == {entity["type"]: entity["text"] for entity in entities}
    links = [f"{part['entities'][h][0]} {part['entities'][t][0]}" for part in parts for _, h, t, _ in part["relations"]]
    assert links == [relation["type"] for relation in relations]
