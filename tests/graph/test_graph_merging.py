import random

import pytest

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.graph.building import build_graph
from clinrel.graph.corpus import EXCLUDED_RELATIONS
from clinrel.modeling.documents import ClinrelError


def build_from_markup(*markup, **options):
    return build_graph([parse_markup(f"d{number}", text) for number, text in enumerate(markup)], **options)


def count_node_documents(*markup, **options):
    return {node["name"]: node["documents"] for node in build_from_markup(*markup, **options).network.nodes.values()}


def write_table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "names.csv").write_bytes(text.encode(encoding))
    return tmp_path / "names.csv"


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("povidone-iodine", "Povidone  Iodine"),
        ("IL-6", "ＩＬ６"),
        ("lopinavir/ritonavir", "lopinavir–ritonavir"),
        ("Veklury", "VEKLURY®"),
        ("Veklury", "Veklury™"),
        ("interferon beta-1a", "interferon-β1a"),
        ("Calmette-Guérin", "Calmette Guerin"),
        ("statin", "Statins"),
        ("monoclonal antibody", "MONOCLONAL ANTIBODIES"),
        ("anticoagulant", "anticoagulation therapy"),
        ("NSAID", "NSAIDs"),
        ("HBsAg", "HBs Ag"),
        ("zinc", "zinc supplementation"),
        ("hydroxychloroquine", "hydroxychloroquine sulfate tablets"),
        ("COVID-19 vaccine", "SARS-CoV-2 vaccinations"),
        ("COVID-19", "2019-nCoV infections"),
        ("COVID-19", "COVID-19 (SARS-CoV-2) illness"),
        ("COVID-19", "新冠肺炎"),
        ("COVID-19", "COVID- 19"),
        ("COVID-19", "SARS - CoV - 2"),
        ("COVID-19", "SARS-CoV-2 coronavirus infection"),
        ("anti-TNF", "anti- TNF"),
    ],
)
def test_forms_of_one_name_merge(name, variant):
    assert count_node_documents(f"{{{name}|Dr}}", f"{{{name}|Dr}}", f"{{{variant}|Dr}}") == {name: 3}


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("vitamin C", "vitamin D", "Dr"),
        ("chloroquine", "hydroxychloroquine", "Dr"),
        ("magnesium", "magnesium sulfate", "Dr"),
        ("vaccine", "COVID-19 vaccine", "Dr"),
        ("serum", "serum sodium", "It"),
        ("IL-6", "IL-1", "It"),
        ("CD4+", "CD4-", "It"),
        ("HER2", "HER2-", "It"),
        ("EGFR lung cancer", "EGFR- lung cancer", "Di"),
        ("EGFR lung cancer", "EGFR− lung cancer", "Di"),
        ("EGFR lung cancer", "EGFR - lung cancer", "Di"),
        ("HR/HER2+ tumor", "HR-/HER2+ tumor", "Di"),
        ("CD4 CD8+ cells", "CD4-CD8+ cells", "It"),
        ("Rh blood", "Rh– blood", "It"),
        ("ALK肺癌", "ALK-肺癌", "Di"),
        ("PM2.5", "PM25", "It"),
        ("grade 1-2", "grade 12", "Se"),
        ("RR", "R/R", "Di"),
        ("AID", "AIDS", "Di"),
        ("COVID-19", "long COVID", "Di"),
        ("COVID-19", "SARS-CoV", "Di"),
    ],
)
def test_different_concepts_do_not_merge(first, second, code):
    assert count_node_documents(f"{{{first}|{code}}}", f"{{{second}|{code}}}") == {first: 1, second: 1}


@pytest.mark.parametrize(
    "definition",
    [
        "{hydroxychloroquine|Dr} ({HCQ|Dr})",
        "{HCQ|Dr} ({hydroxychloroquine|Dr})",
        "{hydroxychloroquine|Dr}（{HCQ|Dr}, 200 mg）",
        "{hydroxychloroquine|Dr} (HCQ)",
        "HCQ ({hydroxychloroquine|Dr})",
        "{HCQ|Dr} (hydroxychloroquine)",
        "We give hydroxychloroquine ({HCQ|Dr})",
        "{hydroxychloroquine (HCQ)|Dr}",
    ],
)
def test_a_definition_reaches_other_documents(definition):
    assert count_node_documents(definition, "{HCQ|Dr} again") == {"hydroxychloroquine": 2}


def test_an_abbreviation_may_stand_for_the_end_of_a_mention():
    assert count_node_documents("{type B natriuretic peptide|It} ({BNP|It})", "{BNP|It}") == {
        "type B natriuretic peptide": 2
    }
    nodes = count_node_documents("{weekly change in body mass index (BMI)|It}", "{BMI|It}")
    assert nodes == {"weekly change in body mass index": 1, "body mass index": 1}


def test_chinese_definitions():
    notes = [
        "{慢性阻塞性肺疾病|Di}（{COPD|Di}）",
        "{慢性阻塞性肺疾病|Di}（简称{慢阻肺|Di}）",
        "{COPD|Di}",
        "{慢阻肺|Di}",
    ]
    assert count_node_documents(*notes) == {"慢性阻塞性肺疾病": 4}


def test_other_brackets_define_nothing():
    nodes = count_node_documents(
        "{antivirals|Dr} ({RDV|Dr})", "patients with complications ({PE|Di})", "{右下肢|b}（{下肢|b}）"
    )
    assert set(nodes) == {"antivirals", "RDV", "PE", "右下肢", "下肢"}


EMBOLISM = "{PE|Di} in adults\n{pulmonary embolism|Di} ({PE|Di})"
ECLAMPSIA = "{pre-eclampsia|Di} ({PE|Di})"


def test_two_meanings_hold_only_in_their_own_documents():
    texts = [*[EMBOLISM] * 4, ECLAMPSIA, "{PE|Di} alone"]
    assert count_node_documents(*texts) == {"pulmonary embolism": 4, "pre-eclampsia": 1, "PE": 1}
    assert [(merge.node, merge.mentions, merge.rule) for merge in build_from_markup(*texts).merges] == [
        ("pulmonary embolism", 8, "abbreviation in its document"),
        ("PE", 1, "not merged: it may mean pulmonary embolism or pre-eclampsia"),
        ("pre-eclampsia", 1, "abbreviation in its document"),
    ]


def test_meanings_are_counted_by_type():
    nodes = count_node_documents(EMBOLISM, "{plasma exchange|Pr} ({PE|Pr})", "{PE|Di}", "{PE|Pr}", "{PE|It}")
    assert nodes == {"pulmonary embolism": 2, "plasma exchange": 2, "PE": 1}


def test_a_definition_holds_in_its_document_whatever_the_type():
    graph = build_from_markup(EMBOLISM, "{plasma exchange|Pr} ({PE|Pr}). After {PE|Di}")
    assert {(node["name"], node["type"]): node["documents"] for node in graph.network.nodes.values()} == {
        ("pulmonary embolism", "Disease"): 1,
        ("plasma exchange", "Procedure"): 1,
        ("plasma exchange", "Disease"): 1,
    }


def test_one_outlier_among_many_is_no_second_meaning():
    assert count_node_documents(*[EMBOLISM] * 8, ECLAMPSIA, "{PE|Di}") == {"pulmonary embolism": 9, "pre-eclampsia": 1}
    assert "PE" in count_node_documents(*[EMBOLISM] * 8, ECLAMPSIA, ECLAMPSIA, "{PE|Di}")


def test_spellings_of_a_long_form_are_one_meaning_but_opposites_are_not():
    correct = "{hydroxychloroquine|Dr} ({HCQ|Dr})"
    assert count_node_documents(correct, correct, "{hydroxycloroquin|Dr} ({HCQ|Dr})", "{HCQ|Dr}") == {
        "hydroxychloroquine": 4
    }
    opposites = count_node_documents("{hyperthyroidism|Di} ({HT|Di})", "{hypothyroidism|Di} ({HT|Di})", "{HT|Di}")
    assert opposites == {"hyperthyroidism": 1, "hypothyroidism": 1, "HT": 1}


def test_one_drug_under_many_names_in_any_order():
    texts = [
        "{COVID-19 convalescent plasma|Dr} ({CCP|Dr})",
        "{anti-SARS-CoV-2 convalescent plasma|Dr} ({CP|Dr})",
        "{convalescent plasma|Dr} ({CP|Dr})",
        "{SARS-CoV-2 convalescent plasma|Dr}",
        "{convalescent plasma transfusion|Dr}",
        "{CCP|Dr}",
        "{CP|Dr}",
    ]
    generator = random.Random(0)
    for _ in range(5):
        generator.shuffle(texts)
        assert count_node_documents(*texts) == {"convalescent plasma": 7}


def test_a_users_table_adds_to_the_built_in_one(tmp_path):
    rows = '\ufeffName, Synonym, Type\r\n\r\nremdesivir,Veklury,drug\r\nVeklury, "GS-5734",drug\r\nCOVID,COVID-19\r\n'
    nodes = count_node_documents(
        "{VEKLURY|Dr}", "{GS 5734|Dr}", "{Veklury|It}", "{2019-nCoV|Di}", synonyms=write_table(tmp_path, rows)
    )
    assert nodes == {"remdesivir": 2, "Veklury": 1, "COVID": 1}


def test_a_row_can_undo_a_built_in_one(tmp_path):
    synonyms = write_table(tmp_path, "name,synonym\nSARS-CoV-2,SARS-CoV-2\n")
    assert count_node_documents("{SARS-CoV2|Di}", "{Covid|Di}", synonyms=synonyms) == {"SARS-CoV-2": 1, "COVID-19": 1}


def test_a_documents_own_definition_comes_before_the_table(tmp_path):
    synonyms = write_table(tmp_path, "name,synonym\npulmonary embolism,PE\n")
    assert count_node_documents(ECLAMPSIA, "{PE|Di}", synonyms=synonyms) == {
        "pre-eclampsia": 1,
        "pulmonary embolism": 1,
    }


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("aspirin,ASA\n", "utf-8", "must be the header"),
        ("name,synonym\naspirin\n", "utf-8", "names.csv:2: a row needs both"),
        ("name,synonym\naspirin,ASA,Ecotrin\n", "utf-8", "names.csv:2: too many cells"),
        ("name,synonym\naspirin,ASA\nmesalazine,asa\n", "utf-8", "names.csv:3: an earlier row"),
        ("name,synonym\naspirin,ASA\nASA,aspirin\n", "utf-8", "synonyms of each other"),
        ("name,synonym\n舌苔,苔\n", "gb18030", "CSV UTF-8"),
    ],
)
def test_an_invalid_table_is_rejected(tmp_path, text, encoding, message):
    with pytest.raises(ClinrelError, match=message):
        build_graph([], write_table(tmp_path, text, encoding))


def test_negated_mentions_make_no_edge():
    by_attribute = parse_markup("a", "无{头|b1}{痛|s!>1}")
    by_finding = parse_markup("b", "{头|b1}{晕|s>1}不{痛|s>1}")
    by_finding["findings"] = [
        {"symptom": "晕", "status": "present", "entities": ["T1", "T2"]},
        {"symptom": "痛", "status": "absent", "entities": ["T1", "T3"]},
    ]
    graph = build_graph([by_attribute, by_finding])
    names = graph.network.nodes(data="name")
    assert [(names[head], names[tail]) for head, tail, _ in graph.select_edges()] == [("晕", "头")]
    assert graph.excluded_counts == {EXCLUDED_RELATIONS: 2}


def test_no_mention_is_lost_and_document_order_does_not_matter():
    tokens = [
        "PE",
        "PEs",
        "pulmonary",
        "embolism",
        "edemas",
        "COVID",
        "anti",
        "sulfate",
        "(PE)",
        "®",
        "-",
        "\x01",
        "肺",
    ]
    generator = random.Random(0)

    def create_mention():
        return f"{{{' '.join(generator.choices(tokens, k=generator.randint(1, 3)))}|{generator.choice(['Dr', 'Di'])}}}"

    for _ in range(30):
        texts = [f"{create_mention()} ({create_mention()}) {create_mention()}" for _ in range(40)]
        forwards, backwards = (list(build_from_markup(*order).network.nodes.values()) for order in (texts, texts[::-1]))
        assert forwards == backwards
        assert sum(node["mentions"] for node in forwards) == 120


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ("{Convalescent plasma|Dr}. The {plasma|Dr} is cold.", {"convalescent plasma": 4}),
        ("The {plasma|Dr} is cold.", {"convalescent plasma": 3, "plasma": 1}),
        (
            "{Convalescent plasma|Dr} or {frozen plasma|Dr}. The {plasma|Dr} is cold.",
            {"convalescent plasma": 4, "frozen plasma": 1, "plasma": 1},
        ),
        (
            "{Convalescent plasma|Dr} or {non-convalescent plasma|Dr}. The {plasma|Dr} is cold.",
            {"convalescent plasma": 4, "non-convalescent plasma": 1, "plasma": 1},
        ),
        (
            "{Oral zinc|Dr}. The {zinc|Dr} is cheap, as {zinc|Dr} is.",
            {"convalescent plasma": 3, "Oral zinc": 1, "zinc": 1},
        ),
    ],
)
def test_a_drugs_last_word_means_the_one_more_frequent_full_name_in_its_document(document, expected):
    assert count_node_documents(*["{convalescent plasma|Dr}"] * 3, document) == expected


def test_a_drug_is_not_short_for_a_combination():
    both = "{lopinavir / ritonavir|Dr}"
    assert count_node_documents(both, f"{both} or {{ritonavir|Dr}}") == {"lopinavir / ritonavir": 2, "ritonavir": 1}


@pytest.mark.parametrize(
    ("first", "second", "short"),
    [
        ("ALK-positive non-small cell lung cancer", "ALK-negative non-small cell lung cancer", "NSCLC"),
        ("operable pancreatic ductal adenocarcinoma", "inoperable pancreatic ductal adenocarcinoma", "PDAC"),
        ("left ventricular outflow obstruction", "right ventricular outflow obstruction", "VOO"),
        ("osteoblastic bone metastasis", "osteoclastic bone metastasis", "OBM"),
        ("progressive oral dysphagia", "progressive oral dysphasia", "POD"),
        ("chronic kidney disease stage 3", "chronic kidney disease stage 4", "CKD"),
        ("typical hemolytic uremic syndrome", "atypical hemolytic uremic syndrome", "HUS"),
    ],
)
def test_similar_long_forms_of_one_abbreviation_do_not_merge(first, second, short):
    texts = [f"{{{name}|Di}} ({{{short}|Di}})" for name in (first, second)]
    assert count_node_documents(*texts) == {first: 1, second: 1}


def test_an_undefined_abbreviation_does_not_inherit_qualifiers():
    nodes = count_node_documents("{ALK-positive lung cancer|Di} ({LC|Di})", "{LC|Di}")
    assert nodes == {"ALK-positive lung cancer": 1, "lung cancer": 1}
    nodes = count_node_documents("{kidney disease with anemia|Di} ({KD|Di})", "{KD|Di}")
    assert nodes == {"kidney disease with anemia": 1, "KD": 1}


def test_a_node_is_named_by_its_most_frequent_spelling():
    misspelt = "{bronchopulmonray dysplasia|Di} ({BPD|Di})"
    correct = "{bronchopulmonary dysplasia|Di}"
    texts = [misspelt, misspelt, f"{correct} ({{BPD|Di}})", *[correct] * 3, *["{BPD|Di}"] * 9]
    assert count_node_documents(*texts) == {"bronchopulmonary dysplasia": 15}
    assert count_node_documents("{measles|Di}", "{measles|Di}", "{measle|Di}") == {"measles": 3}


def create_assertion(document_id, name, value):
    document = parse_markup(document_id, "{gout|Di>1} and {colchicine|Dr1}")
    document["entities"][0]["attributes"] = [{"name": name, "value": value}]
    return document


@pytest.mark.parametrize(
    ("name", "value", "edge_count"),
    [
        ("Assertion", "denied", 0),
        ("Polarity", "NEG", 0),
        ("Status", "historical", 0),
        ("Status", "hypothetical", 0),
        ("Status", "family", 0),
        ("Status", "uncertain", 1),
        ("Assertion", "present", 1),
        ("Negated", "false", 1),
        ("Result", "negative", 1),
    ],
)
def test_standard_attributes_exclude_a_labelled_mention(name, value, edge_count):
    assert build_graph([create_assertion("a", name, value)]).network.number_of_edges() == edge_count


def test_a_custom_negation_is_declared_or_inferred_from_findings():
    disease = create_assertion("a", "Certainty", "ruled_out")
    assert build_graph([disease]).network.number_of_edges() == 1
    assert build_graph([disease], excluded_attributes=["Certainty=ruled_out"]).network.number_of_edges() == 0
    symptom = parse_markup("b", "{fever|Sy>1} and {aspirin|Dr1}")
    symptom["entities"][0]["attributes"] = disease["entities"][0]["attributes"]
    symptom["findings"] = [{"symptom": "fever", "status": "absent", "entities": ["T1"]}]
    assert build_graph([disease, symptom]).excluded_counts == {EXCLUDED_RELATIONS: 2}


@pytest.mark.parametrize("status", ["historical", "hypothetical", "family"])
def test_findings_that_are_not_current_make_no_node(status):
    document = parse_markup("a", "{头|b1}{痛|s>1}")
    document["findings"] = [{"symptom": "痛", "status": status, "entities": ["T2", "T1"]}]
    assert [name for _, name in build_graph([document]).network.nodes(data="name")] == ["头"]
