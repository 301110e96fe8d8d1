import csv
from pathlib import Path

import pytest

from clinrel import ClinrelError, TermTable, add_terms, load_model
from clinrel.commands.cli import main
from clinrel.linking import terms


def make_document(*mentions):
    """Each mention is "SYMPTOM" or "BODY+SYMPTOM"."""
    parts = [mention.rpartition("+") for mention in mentions]
    findings = [{"symptom": symptom, "body": body or None, "status": "present"} for body, _, symptom in parts]
    return {"id": "n1", "text": "", "findings": findings}


def list_terms(*mentions, table=None):
    [document] = add_terms(make_document(*mentions), table)
    return [finding["term"] for finding in document["findings"]]


@pytest.mark.parametrize(
    ("expected", "mentions"),
    [
        ("纳差", "纳呆 纳差 不思饮食 納穀不香 食欲不振 胃纳+欠佳 纳+少 饮食减少"),
        ("头痛", "头疼 头+痛 頭+疼痛 前额+胀痛 左侧头部疼痛 头+头痛"),
        ("失眠", "不寐 失眠 夜寐+不安 睡眠欠佳 入睡困難"),
        ("发热", "身+热 發燒 低热"),
        ("心悸", "心+慌 心慌 怔忡 心中+悸动"),
        ("胃痛", "胃脘+隐痛 脘+痛 胃脘部+作痛"),
        ("下肢水肿", "双下肢+浮肿 两腿+肿 右小腿肿胀"),
        ("反酸", "泛酸 胃中+泛酸"),
        ("便溏", "大便+溏薄 便+稀 大便不成形"),
        ("便秘", "大便+干结 便秘 大便+未行"),
        ("便溏", "大便+偏稀 大便+质偏稀 大便+不成型"),
        ("便秘", "大便+偏干 大便+难解"),
        ("月经量少", "经量+偏少 月经+量较少"),
        ("月经量多", "经量+偏多 月经+量大"),
        ("失眠", "睡眠+质量差 入睡慢 夜难入寐"),
        ("易怒", "脾气急 容易生气"),
        ("盗汗", "夜间汗出 夜间盗汗"),
        ("肘痛", "右肘关节+酸痛 肘部+疼"),
        ("苔黄", "舌苔+黄 苔+黄"),
        ("chest pain", "Chest+Pain"),
    ],
)
def test_variants_have_one_term(expected, mentions):
    assert {list_terms(mention)[0] for mention in mentions.split()} == {expected}


@pytest.mark.parametrize(
    "pair",
    [
        "便溏 便秘",
        "多汗 无汗",
        "失眠 嗜睡",
        "纳差 多食",
        "月经+量多 月经+量少",
        "尿+多 尿+少",
        "痰+黄 痰+白",
        "恶寒 发热",
        "口+渴 不欲饮",
        "喜按 拒按",
        "腹+痛 腹+压痛",
        "头+痛 胁+痛",
        "手+冷 手+热",
        "脉+浮 脉+沉",
        "月经+提前 月经+推迟",
        "咯血 呕血",
    ],
)
def test_opposite_and_distinct_symptoms_have_different_terms(pair):
    assert len(set(list_terms(*pair.split()))) == 2


def test_every_built_in_variant_maps_to_its_term():
    table = TermTable()
    with Path(terms.__file__).with_name("terms.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            assert {table.get_term(name) for name in [row["term"], *filter(None, row["variant"].split("|"))]} == {
                row["term"]
            }


def test_a_symptom_without_an_area_refers_to_an_earlier_one_unless_ambiguous():
    assert list_terms("胁+痛", "腹+胀", "疼痛", "胀") == ["胁痛", "腹胀", "胁痛", "腹胀"]
    assert list_terms("胁+痛", "头+痛", "痛")[-1] == "疼痛"


def test_a_users_table_adds_renames_and_splits_terms(tmp_path):
    path = tmp_path / "terms.csv"
    path.write_text("\ufeffTerm;Variant\r\n食欲减退;纳差\r\n眩晕;天旋地转|頭旋\r\n\r\n胃痛;脘如刀剜\r\n", "utf-8")
    mentions = "不思饮食", "头旋", "眩晕", "头+晕", "脘+如刀剜"
    assert list_terms(*mentions, table=path) == ["食欲减退", "眩晕", "眩晕", "头晕", "胃痛"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("term,variant\n甲,乙\n丙,乙\n".encode(), "terms.csv:3: an earlier row"),
        ("term,variant\n,乙\n".encode(), "terms.csv:2: the row has no term"),
        ("term,variant\n甲,乙,丙\n".encode(), "more cells"),
        (b"term,variant\n", "no rows"),
        ("甲,乙\n".encode(), "term and variant"),
        ("term,variant\n甲,乙\n".encode("gbk"), "UTF-8"),
    ],
)
def test_a_malformed_table_is_refused(tmp_path, content, message):
    (tmp_path / "terms.csv").write_bytes(content)
    with pytest.raises(ClinrelError, match=message):
        TermTable(tmp_path / "terms.csv")


def test_the_input_is_not_modified():
    document = make_document("不寐")
    assert list(add_terms([document, {"id": "n2", "text": ""}]))[1] == {"id": "n2", "text": ""}
    assert document == make_document("不寐")


def test_extraction_adds_terms_and_can_omit_sentences(trained, tmp_path, capsys):
    model, text = str(trained["tcm"]), "无头痛、咳嗽，不寐。"
    assert [finding["term"] for finding in load_model(model).extract(text)["findings"]] == ["头痛", "咳嗽", "失眠"]
    (tmp_path / "terms.csv").write_text("term,variant\n睡眠障碍,失眠\n", "utf-8")
    arguments = ["extract", model, "--text", text, "--terms", str(tmp_path / "terms.csv"), "--no-text", "--output"]
    assert main([*arguments, str(tmp_path / "out.csv")]) == 0
    relations, findings = ((tmp_path / name).read_text("utf-8") for name in ("out.csv", "out.findings.csv"))
    assert "睡眠障碍" in findings and "位于" in relations and text not in relations + findings
    assert main([*arguments, str(tmp_path / "out.jsonl")]) == 1
    assert "always holds the text" in capsys.readouterr().err
