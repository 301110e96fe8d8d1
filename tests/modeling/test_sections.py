import re
from pathlib import Path

import opencc
import pytest

from clinrel.modeling import sections, visits
from clinrel.modeling.characters import simplify_characters
from clinrel.modeling.documents import make_entity
from clinrel.modeling.findings import Roles, assemble_findings
from clinrel.modeling.visits import find_visit_markers

STATUS_CODES = {"present": "P", "absent": "A", "historical": "H", "hypothetical": "Y", "family": "F"}


def get_status_codes(marked):
    """Return one letter per <symptom> of `marked`, from a model that calls every symptom present."""
    text = re.sub("[<>]", "", marked)
    spans = [(match.start() - 2 * n, match.end() - 2 * n - 2) for n, match in enumerate(re.finditer("<.*?>", marked))]
    entities = [make_entity(f"T{n}", "S", [span], text) for n, span in enumerate(spans)]
    document = {"id": "n", "text": text, "entities": entities, "relations": []}
    return "".join(STATUS_CODES[item["status"]] for item in assemble_findings(document, Roles(symptom=["S"]), True))


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("主诉：<咳嗽>。既往史：<咯血>。家族史：母<眩晕>。查体：<浮肿>。", "PHFP"),
        ("家族遗传病史：父<耳鸣>。\n个人史：平素<怕冷>。", "FP"),
        ("2021年3月5日既往史：<遗尿>。", "H"),
        ("【既往史】<头痛>\n【刻下】<腰酸>", "HP"),
        ("（三）家族史\n父亲<手抖>。\n母亲<失眠>。\n四、中医诊断\n<不寐>", "FFP"),
        ("既往史及家族史：<胃痛>。", "H"),
        ("既往史：<胃痛>。现<反酸>，舌<红>。", "HPP"),
        ("家族史：父高血压，现<头晕>。患者目前<乏力>。", "FP"),
        ("家族史无特殊。<头痛>三天。", "P"),
        ("否认结核、家族史，<头痛>三天。", "P"),
        ("家族史：母<头痛>。\n二诊 <头痛>减。", "FP"),
        ("既往史：<头痛>。\n2021-03-12：<咳嗽>。", "HP"),
        ("治法：止<咳>平<喘>。处方：止<嗽>散，7剂。药后<咳>减，仍<喘>。", "YYYPP"),
        ("处方：川芎10g。<头痛>甚加全蝎。\n一周后复诊，<头痛>减轻。", "YP"),
        ("<胁痛>。治以疏肝，理气止<痛>。<口苦>。", "PYP"),
        ("予止<痛>药后仍<腹痛>。", "YP"),
        ("黄芪30g，<失眠>草10g，甘草6g。", "Y"),
        ("否认以下症状：\n<发热>\n<盗汗>、<咯血>\n\n<干咳>。", "AAAP"),
        ("无下列不适：\n1. <胸闷>。\n2. <气促>。\n<失眠>明显。", "AAP"),
        ("否认：<发热>、<恶寒>。<咳嗽>明显。", "AAP"),
        ("阴性症状：<呕吐>\n阳性症状：<腹泻>", "AP"),
        ("否认以下症状：\n<心悸>\n<头晕>三天", "AP"),
        ("有无以下症状：<发热>", "P"),
        ("如出现以下情况请就诊：\n- <胸痛>\n- <晕厥>\n现症：<心悸>", "YYP"),
        ("Family Medical History: <fever>\nFamily Hx: <rash>\nDischarge Diagnosis: <cough>", "FFP"),
        ("PMH:\nAsthma: <wheeze>\nDenies:\n- <fever>\nHPI: <cough>\nPlan: ibuprofen for <pain>", "HAPY"),
    ],
)
def test_sections_impose_a_status_in_both_scripts(marked, expected):
    assert get_status_codes(marked) == expected
    assert get_status_codes(opencc.OpenCC("s2tw").convert(marked)) == expected


def test_every_pattern_character_is_simplified_from_its_traditional_forms():
    source = "".join(Path(module.__file__).read_text("utf-8") for module in (sections, visits))
    characters, converter = set(re.findall("[\u4e00-\u9fff]", source)), opencc.OpenCC("t2s")
    for character in map(chr, range(0x4E00, 0xA000)):
        if (expected := converter.convert(character)) in characters:
            assert simplify_characters(character) == expected


@pytest.mark.parametrize(
    "marked",
    [
        "王某，|初诊：头痛。|二诊：痛减。|三诊 痛止。|四诊：如常。",
        "头痛。处方：川芎10g，7剂，一周后复诊。\n|二诊：痛减。",
        "头痛。嘱两周后复诊，不适随诊。",
        "头痛。四诊合参，证属肝阳。四诊：舌红。",
        "头痛，予川芎茶调散。一周后|复诊，头痛已减。半月后|再诊：痛止。",
        "|2020年3月5日初诊：头痛。|2020年3月12日复诊：痛减。|3月19日复诊，痛止。",
        "头痛。|二诊：2020年3月12日。服药七剂后复诊，痛减。",
        "头痛。甘草五钱|二诊七月十八日痛减。红枣七枚|三诊七月二十日痛止。",
        "头痛。|二诊：痛减。按语：初诊时痛甚。二诊时痛减，复诊已愈。",
        "|2024-03-01 头痛。\n|2024-03-08 头痛减轻。\n|2024-03-15 无头痛。",
        "|初诊：头痛三年。2019年3月5日突发呕吐。2019年4月2日在某院查CT。",
        "头痛。处方：天麻10g，7剂。|3月12日，痛减。5剂。3月14日查血常规正常。",
        "頭痛。|覆診：痛減。|第3次就診：痛止。|十一診：如常。",
        "头痛。|复诊：痛减。|复诊：痛止。",
        "头痛。7剂.|二诊:痛减。|2020-3-5三诊：痛止。",
        "头痛。嘱忌生冷，|3月9日复诊：痛减。饮食如常，一周后|复诊，痛止。",
        "头痛。7剂，|3月9日复诊。\n二诊：3月9日。痛减。",
        "|初诊日期：2020年3月5日。头痛。\n【|二诊】痛减。\n|三诊（3月19日）：痛止。",
        "|初诊：头痛。外院初诊为偏头痛，多次复诊未效。7剂。|二诊，痛减。随访半年未复发。",
        "头痛。处方：川芎10g。|二诊：痛减。5剂。|复诊：痛止。|四诊：如常。",
        "|Initial visit: cough.\n|Visit 2: better.",
    ],
)
def test_visit_markers(marked):
    expected = [match.start() - index for index, match in enumerate(re.finditer(r"\|", marked))]
    assert [marker.start for marker in find_visit_markers(marked.replace("|", ""))] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("初诊：2020年3月5日。", "2020-03-05"),
        ("二诊（2020.3.5）：", "2020-03-05"),
        ("张某，２０２０／３／５初诊。", "2020-03-05"),
        ("一九七八年十二月廿三日复诊", "1978-12-23"),
        ("就诊日期：2020-03-05", "2020-03-05"),
        ("二诊：3月5日。", "None"),
        ("初诊：1982年3月。", "None"),
        ("初诊：1982年2月30日。", "None"),
        ("复诊：03/04/2020", "None"),
    ],
)
def test_a_visit_has_a_date_only_if_it_is_complete(text, expected):
    assert [str(marker.date) for marker in find_visit_markers(text)] == [expected]
