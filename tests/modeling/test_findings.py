import pytest

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.modeling.documents import make_entity
from clinrel.modeling.findings import Roles, assemble_findings
from clinrel.modeling.schema import Schema
from clinrel.modeling.sections import Sections

ROLES = Roles(symptom=["症状"], body=["部位"], severity=["程度"], absent=["Negated"])


def list_finding_fields(marked, *keys, marks_negation=True):
    findings = assemble_findings(parse_markup("n", marked), ROLES, marks_negation)
    return [tuple(finding[key] for key in keys) for finding in findings]


def test_the_papers_example_is_assembled():
    marked = "{头|b1}{身|b2}{强|d>3}{痛|s3>1,2}，无{发热|s!}"
    assert list_finding_fields(marked, "text", "body", "severity", "status", "entities") == [
        ("头痛", "头", ["强"], "present", ["T4", "T1", "T3"]),
        ("身痛", "身", ["强"], "present", ["T4", "T2", "T3"]),
        ("发热", None, [], "absent", ["T5"]),
    ]


def test_without_negation_labels_nothing_is_present():
    assert list_finding_fields("无{发热|s}", "status", marks_negation=False) == [("unknown",)]
    schema = Schema.from_corpus([parse_markup("n", "{头|b1}{痛|s>1}")])
    assert ROLES.find_unmatched_roles(schema) == ["severity", "absent"]
    assert not ROLES.marks_negation(schema)


def test_findings_have_their_section():
    marked = "{咳嗽|s}。主诉：{发热|s}，血压：高，{眩晕|s}。既往史:{哮喘|s}。\r\n【家族史】{抽搐|s}"
    assert list_finding_fields(marked, "section") == [(None,), ("主诉",), ("主诉",), ("既往史",), ("家族史",)]


@pytest.mark.parametrize(
    ("text", "section"),
    [
        ("\ufeff主诉：", "主诉"),
        ("男40岁主诉：", "主诉"),
        ("主诉及病史(家长代诉):", "主诉及病史"),
        ("既往史：糖尿病史：", "既往史"),
        ("家族史\r\n", "家族史"),
        ("既往史：无。刻下症见", "刻下症见"),
        ("既往史：无。\n月经及婚育史：", "月经及婚育史"),
        ("主诉：否认高血压家族史 ", "主诉"),
        ("Cough.\nFamily History:\n", "Family History"),
        ("既往史：胃痛。入院症见：", "入院症见"),
        ("既往史：胃痛。就诊时症见:", "就诊时症见"),
        ("主诉：咳。\n既 往 史：", "既往史"),
        ("既往史：无\n三、体格检查\n", "体格检查"),
        ("CC: cough\nPast Medical History (PMH):", "Past Medical History"),
        ("CC: cough\n## Family History\n", "Family History"),
        ("No change of plan\n", None),
    ],
)
def test_headings(text, section):
    assert Sections(text + "痛").get_heading(len(text)) == section


@pytest.mark.parametrize(("value", "status"), [("denied", "absent"), ("possible", "uncertain"), ("sure", "present")])
def test_an_english_schema_with_valued_attributes(value, status):
    text = "pain in the chest"
    entities = [make_entity("T1", "Sign", [(0, 4)], text), make_entity("T2", "Site", [(12, 17)], text)]
    entities[0]["attributes"] = [{"name": "Assertion", "value": value}]
    document = {
        "id": "d",
        "text": text,
        "entities": entities,
        "relations": [{"type": "at", "head": "T2", "tail": "T1"}],
    }
    roles = Roles(symptom=["Sign"], body=["Site"], absent=["Assertion=denied"], uncertain=["Assertion=possible"])
    [finding] = assemble_findings(document, roles, marks_negation=True)
    assert (finding["text"], finding["status"]) == ("chest pain", status)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("", ("present", None)),
        ("Status=historical", ("historical", None)),
        ("Status=hypothetical Change=worsened", ("hypothetical", None)),
        ("Status=family Negated=true", ("family", None)),
        ("Status=historical Negated=true", ("absent", None)),
        ("Change=improved", ("present", "improved")),
        ("Change=unchanged Negated=true", ("absent", None)),
        ("Change=resolved", ("absent", "resolved")),
        ("Change=resolved Negated=true", ("absent", "resolved")),
        ("Change=resolved Status=family", ("family", None)),
    ],
)
def test_status_and_change_are_consistent(labels, expected):
    roles = Roles(
        symptom=["症状"],
        absent=["Negated"],
        **{role: [f"Status={role}"] for role in ("historical", "hypothetical", "family")},
        **{role: [f"Change={role}"] for role in ("improved", "worsened", "unchanged", "resolved")},
    )
    document = parse_markup("n", "{咳嗽|s}")
    pairs = [label.split("=") for label in labels.split()]
    document["entities"][0]["attributes"] = [{"name": name, "value": value} for name, value in pairs]
    [finding] = assemble_findings(document, roles, marks_negation=True)
    assert (finding["status"], finding["change"]) == expected


def test_punctuation_is_not_a_symptom_or_body_area():
    assert list_finding_fields("{头|b1}{——|s>1}，{、|b2}{痛|s3>2}{++|d>3}", "text", "severity") == [("痛", ["++"])]
