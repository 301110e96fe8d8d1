import tracemalloc

import pytest
from annotated import make_visit_note

from clinrel import ClinrelError, TimelineOptions, build_timelines


def build_timeline(marked, **options):
    [timeline] = build_timelines(make_visit_note(marked), TimelineOptions(**options))
    return timeline


def get_outcomes(timeline):
    return {symptom["term"]: symptom["outcome"] for symptom in timeline["symptoms"]}


def build_from_dates(*dates):
    documents = [make_visit_note("<头痛>", f"n{index}", patient="p", day=date) for index, date in enumerate(dates)]
    [timeline] = build_timelines(documents, TimelineOptions(patient_column="patient", date_column="day"))
    return [(visit["document"], visit["date"]) for visit in timeline["visits"]]


def test_a_record_is_split_and_its_symptoms_are_followed():
    timeline = build_timeline(
        "😀初诊：2020年3月5日。<头疼 甚>，<纳呆>，<口苦>，无<发热 absent>。家族史：母<眩晕>。"
        "二诊：3月12日。<头痛 improved>减，<不思饮食 resolved>已除，又<咳嗽>。",
        include_text=False,
    )
    assert timeline["visits"] == [
        {"index": 1, "date": "2020-03-05", "document": "p1", "offsets": [[0, 36]]},
        {"index": 2, "date": None, "document": "p1", "offsets": [[36, 60]]},
    ]
    assert timeline["symptoms"][0]["observations"] == [
        {"visit": 1, "status": "present", "change": None, "severity": ["甚"], "offsets": [[14, 16]]},
        {"visit": 2, "status": "present", "change": "improved", "severity": [], "offsets": [[45, 47]]},
    ]
    expected = {"头痛": "improved", "纳差": "resolved", "口苦": "not recorded", "发热": None, "咳嗽": None}
    assert get_outcomes(timeline) == expected


@pytest.mark.parametrize(
    ("follow_up", "expected"),
    [
        ("诸症悉除。", ["resolved", "resolved"]),
        ("諸症悉除，唯<头痛>。", ["unchanged", "resolved"]),
        ("<头痛 resolved>止，余症同前。", ["resolved", "unchanged"]),
        ("<头痛 resolved>止。三诊：余症均减。", ["resolved", "improved"]),
        ("<头痛 improved>减。继服十剂，诸症消失。", ["resolved", "resolved"]),
        ("药后症状明显好转。", ["improved", "improved"]),
        ("诸症未见减轻。", ["unchanged", "unchanged"]),
        ("上述症状不减反增。", ["worsened", "worsened"]),
        ("诸症皆失。", ["resolved", "resolved"]),
        ("诸症消失未再复发。", ["resolved", "resolved"]),
        ("诸症未再复发。", ["not recorded", "not recorded"]),
        ("诸症均有不同程度减轻。", ["improved", "improved"]),
        ("诸症减而未除。", ["improved", "improved"]),
        ("诸症几近消失。", ["improved", "improved"]),
        ("患者诉症状好转。", ["improved", "improved"]),
        ("症状改善不明显。", ["unchanged", "unchanged"]),
        ("诸症悉除。三诊：停药后诸症复发。", ["worsened", "worsened"]),
        ("病告痊愈。", ["resolved", "resolved"]),
        ("若诸症消失，即可停药。无其他症状。", ["not recorded", "not recorded"]),
        ("<痛 improved>减。三诊：<头痛>。", ["improved", "not recorded"]),
        ("<头痛 resolved>止。三诊：<头痛>。", ["worsened", "not recorded"]),
        ("<头痛 轻微>，<咳嗽 剧烈>。", ["improved", "worsened"]),
        ("<头痛 resolved>止。按语：患者<头痛>日久，诸症悉除。", ["resolved", "not recorded"]),
        ("似有<头痛 uncertain>。恐<咳嗽 hypothetical>。", ["not recorded", "not recorded"]),
    ],
)
def test_outcomes(follow_up, expected):
    outcomes = get_outcomes(build_timeline(f"<头痛>，<咳嗽>，<脉弦>。二诊：{follow_up}"))
    assert outcomes == {"头痛": expected[0], "咳嗽": expected[1], "脉弦": "not recorded"}


@pytest.mark.parametrize(
    ("first", "follow_up", "expected"),
    [
        ("<头痛 甚><咳嗽><脉弦><苔黄><舌红>", "诸症悉除", ("临床痊愈", 5, 0)),
        ("<头痛 甚><咳嗽 剧><口苦><腰酸>", "<头痛 微><咳嗽 微><口苦 absent><腰酸 improved>", ("显效", 10, 3)),
        ("<头痛 甚><咳嗽 剧><口苦><腰酸>", "诸症同前，<头痛 微><咳嗽 improved>", ("有效", 10, 7)),
        ("<头痛 甚>", "<头痛 improved>。三诊：<头痛 improved>。四诊：<头痛 improved>", ("有效", 3, 1)),
        ("<头痛>", "<头痛 improved 明显>减轻", ("有效", 2, 1)),
        ("<头痛 微>", "<头痛 worsened>，<咳嗽>", ("无效", 1, 2)),
        ("<头痛><咳嗽>", "<头痛 resolved>", ("临床痊愈", 2, 0)),
        ("<头痛><咳嗽><口苦>", "<头痛 resolved>", (None, 2, 0)),
        ("无<头痛 absent>", "", (None, 0, 0)),
    ],
)
def test_efficacy(first, follow_up, expected):
    efficacy = build_timeline(f"初诊：{first}。二诊：{follow_up}。", efficacy=True)["efficacy"]
    assert (efficacy["grade"], efficacy["first_score"], efficacy["last_score"]) == expected
    assert "estimate" in efficacy["note"]


def test_a_users_severity_table_replaces_the_built_in_one(tmp_path):
    path = tmp_path / "severities.csv"
    path.write_text("word,score\n要命,3\n", "utf-8")
    efficacy = build_timeline("<头痛 要命>。二诊：<头痛 微>", efficacy=True, severities=path)["efficacy"]
    assert (efficacy["first_score"], efficacy["last_score"]) == (3, 2)
    path.write_text("word,score\n要命,30\n", "utf-8")
    with pytest.raises(ClinrelError, match=r"severities\.csv:2"):
        build_timeline("<头痛>", severities=path)


def test_interleaved_rows_are_grouped_by_patient():
    rows = [("b", "张某，复诊：<头痛>"), (7, "<咳嗽>"), ("b ", "<痛 resolved>止"), (7.0, "诸症同前")]
    documents = [make_visit_note(text, f"n{n}", patient=patient) for n, (patient, text) in enumerate(rows)]
    timelines = build_timelines(iter(documents), TimelineOptions(patient_column="patient"))
    assert [(item["patient"], len(item["visits"]), get_outcomes(item)) for item in timelines] == [
        ("b", 2, {"头痛": "resolved"}),
        ("7", 2, {"咳嗽": "unchanged"}),
    ]


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("2024-03-15", "2024/3/2"),
        ("2024年3月15日", "２０２４．３．２"),
        (20240315, "2024-03-02T08:30:00Z"),
        ("15/03/2024", "02/03/2024"),
        ("3/15/2024 9:00", "3/2/2024"),
        ("15 March 2024", "2-Mar-24"),
    ],
)
def test_a_date_column_orders_visits(later, earlier):
    assert build_from_dates(later, "", earlier) == [("n2", "2024-03-02"), ("n0", "2024-03-15"), ("n1", None)]


def test_the_time_orders_visits_of_one_day():
    assert build_from_dates("2024-03-02 下午2:00", "2024-03-02 9:00")[0][0] == "n1"


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2024", "03/04/2024", "2024-05-20"], "ambiguous"),
        (["13/02/2024", "02/13/2024"], "day first in document n0"),
        *(([value], "no complete date") for value in ["3月5日", "March 2024", "1/2/24", 45292, "2024-02-30"]),
    ],
)
def test_an_ambiguous_or_incomplete_date_column_is_refused(dates, message):
    with pytest.raises(ClinrelError, match=message):
        build_from_dates(*dates)


def test_dates_in_the_text_order_visits_only_if_all_are_complete():
    timeline = build_timeline("2024-03-09：<头痛 resolved>止。\n2024-03-02：<头痛>。")
    assert get_outcomes(timeline) == {"头痛": "resolved"}
    timeline = build_timeline("12月28日：<头痛>。\n1月4日：<头痛 resolved>止。")
    assert [visit["date"] for visit in timeline["visits"]] == [None, None]
    assert get_outcomes(timeline) == {"头痛": "resolved"}


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (make_visit_note("<头痛>"), {"patient_column": "病历号"}, "--keep-column 病历号"),
        (make_visit_note("<头痛>"), {"date_column": "day"}, "--keep-column day"),
        (make_visit_note("<头痛>", patient=" "), {"patient_column": "patient"}, "patient is empty"),
        ({"id": "n1", "text": "头痛"}, {}, "no document has findings"),
    ],
)
def test_invalid_input_is_refused(document, options, message):
    with pytest.raises(ClinrelError, match=message):
        list(build_timelines([document], TimelineOptions(**options)))


def test_sections_apply_to_predictions_of_an_earlier_version():
    document = make_visit_note("<咳嗽>。家族史：母<头痛>。")
    for finding in document["findings"]:
        finding["status"] = "present"
        del finding["change"]
    assert list(get_outcomes(next(build_timelines(document)))) == ["咳嗽"]


def test_memory_does_not_grow_with_the_number_of_patients():
    note = make_visit_note("<头痛>，<咳嗽>。")

    def measure_peak_memory(patient_count):
        documents = (note | {"meta": {"patient": n % patient_count}} for n in range(2 * patient_count))
        tracemalloc.start()
        count = sum(1 for _ in build_timelines(documents, TimelineOptions(patient_column="patient")))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count == patient_count
        return peak

    assert measure_peak_memory(1000) < 2 * measure_peak_memory(200)
