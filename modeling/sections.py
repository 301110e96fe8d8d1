"""The sections of a clinical note, and the status that a section imposes on the symptoms in it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from .characters import simplify_characters
from .visits import find_visit_markers

# These open a section even without a colon, as in 刻下症见头痛.
_OPENERS = (
    "主诉及现?病史|主诉|现病史|既往病?史|过去病?史|个人史|家族(?:遗传)?病?史|"
    "刻下症见|刻下症|刻下|刻诊|现症见|现症状|现症"
)
_HISTORIES = (
    "过去|过往|过敏|药物过敏|食物|药物|月经|婚育|婚姻|生育|孕产|经孕|经带胎产|经带|"
    "手术|外伤|输血|流行病学|个人|既往|以往|家族|家庭"
)
_TREATMENTS = (
    "治法|治则|治疗(?:原则|方法|方案|计划|经过)?|立法|(?:中药|中医|针灸|内服|外用)?处方|方药|方剂|拟方|选方|用药|中药|医嘱|处理|处置|"
    "诊疗计划|调护|注意事项|功效|功能主治|主治|适应[证症]|用法|煎?服法|加减|方解|方义|取穴|外治|内服|外用"
)
_COMMENTARIES = "按语|按|体会|讨论|评析"
_CHINESE = (
    f"{_OPENERS}|代诉|(?:(?:{_HISTORIES})(?:遗传)?(?:疾?病)?史?[及与和、/]?){{1,4}}(?:史|情况)|既往|病史|"
    "(?:入院|出院|就诊|来诊|目前|现在|现|当前|今日|中医|西医|专科|初步|临床|主要|伴随|阳性)?时?"
    "(?:症见|证见|见症|症状|证候|表现|体征|症|诊见|诊查|诊察|查体|体检|情况|[四望闻问切舌脉腹]诊|诊断|辨证)|"
    "(?:体格|专科|辅助|实验室|妇科)?检查|妇检|舌脉|舌象|脉象|四诊摘要|现[诉状]|目前|系统回顾|[初首复覆再一二三四五六七八九十]诊|"
    "望闻问切|[四望闻问切]诊(?:所[见得]|资料|合参)|(?:症状|病情)变化|一般情况|(?:患者)?自[述诉]|就诊原因|理化检查|时下|"
    f"证型|病机|随访|疗效|结果|{_TREATMENTS}|{_COMMENTARIES}|"
    # Forms pad these to the width of four characters.
    + "|".join(
        r"[ \u3000]{0,4}".join(title) for title in ("主诉", "现病史", "既往史", "个人史", "家族史", "处方", "治法")
    )
)
_ENGLISH = (
    "chief complaints?|presenting complaint|reason for (?:visit|admission)|review of systems|"
    "(?:history|hx) of (?:the )?present(?:ing)? illness|"
    "(?:(?:past|previous|prior|family|social|medical|surgical|health|and)[ /]){1,5}(?:history|hx)|"
    "(?:physical )?exam(?:ination)?|vitals|vital signs|labs|imaging|allergies|subjective|objective|"
    "(?:(?:discharge|admission|admitting|final|primary|current|home|present) )?"
    "(?:diagnos[ie]s|medications|symptoms|condition|instructions)|interval history|"
    "assessment(?: ?(?:and|&|/) ?plan)?|impression|(?:treatment )?plan|prescriptions?|(?:brief )?hospital course|"
    "return precautions|CC|HPI|PMHx?|PSHx?|FHx?|FamHx|SHx?|ROS|A/P"
)
_KNOWN = rf"(?:{_CHINESE}|(?i:{_ENGLISH}))"
_SUFFIX = r"(?: ?[(（][^()（）\n]{1,20}[)）])?[ \t\u3000*]{0,8}"
_WORD_START = r"(?:(?<![^\W\d_])|(?<=[\d一二三四五六七八九十][年月日号])|(?<=[初复二三四五六七八九十]诊))"
_HEADING = re.compile(
    "|".join(
        [
            # Any short title in heavy brackets. Other titles must be known: 血压： and 舌： are not headings.
            r"【([^\W\d_]{2,10}|按)】",
            rf"{_WORD_START}({_KNOWN}){_SUFFIX}[:：∶︰﹕\]］〕]",
            rf"^[ \t\u3000#*\ufeff]{{0,12}}(?:[(（]?[\d一二三四五六七八九十]{{1,2}}[.、)）] ?)?({_KNOWN}){_SUFFIX}\r?$",
            rf"(?<!、){_WORD_START}(?P<inline>{_OPENERS})",
            rf"({_OPENERS})[:：]",
        ]
    ),
    re.MULTILINE,
)
_HEADING_STATUSES = {
    "historical": re.compile(
        r"既往|过去|过往|以往|过敏|手术|外伤|输血|(?i:^(?!family).*(?:medical|surgical|past)|^p[ms]h)"
    ),
    "family": re.compile(r"家族|家庭|(?i:^fam|^fh)"),
    "hypothetical": re.compile(
        rf"^(?!治疗经过)(?:{_TREATMENTS})$|(?i:^(?:treatment )?plan|prescript|instruct|precaution)"
    ),
}
_COMMENTARY = re.compile(_COMMENTARIES)

# A sentence that returns to the patient's current state ends a history, although it has no heading.
_PRESENT_STATE = re.compile(
    r"(?<=[。\n\r；;])[ \t\u3000]{0,8}"
    r"(?:(?:患[者儿]|病人)?(?:现(?![已年服])|目前(?!已)|今(?!年)|[本此这]次|(?:就诊|来诊|入院)时)|[症证诊]见|查体|舌|脉|本人)"
    r"|(?<=[，,])(?:患[者儿]|病人)(?:现|目前|本人)"
)
_COUNT = r"[\d一二两三四五六七八九十半数余]{1,4}"
_HISTORY_CUE = r"[曾史年幼父母兄弟姐妹子女祖爷奶家偶素否]|患(?![者儿])|[时常]有|既往|过敏|术后"
# So does a recent onset, or a sentence that lists symptoms with the tongue or the pulse.
_HISTORY_END = re.compile(
    rf"{_PRESENT_STATE.pattern}|(?<=[。\n])[ \t\u3000]{{0,8}}(?:患[者儿])?"
    rf"(?:(?:近[日来期]|自?[发起]病以来|病程中|近{_COUNT}个?[天日周月]|昨[日天晚夜]|{_COUNT}(?:[天日周]|小时)前)(?![^。\n]{{0,6}}曾)"
    r"|(?=[^。\n曾史年父母]{1,80}[，,](?:舌[质体苔红淡暗胖]|苔[薄白黄]|脉[弦细沉滑浮数])))"
)
_FAMILY_HISTORY_END = re.compile(
    rf"{_HISTORY_END.pattern}|(?<=[。\n])[ \t\u3000]{{0,8}}患[者儿]"
    r"(?![^。\n]{0,12}[曾史父母兄弟姐妹子女祖爷奶家亲爸妈哥叔伯姑舅姨妻夫])"
)
# A history that states only 无特殊 is complete, unless the next sentence is evidently more history.
_EMPTY_HISTORY = re.compile(
    r"[\s:：]{0,4}(?:无(?:特?殊)?|(?:既往|平素)?体健|不详|(?:无|否认)(?:家族|遗传|药物|食物|过敏|[性及、]){1,6}病?史)"
    rf"[。\r\n]\s{{0,8}}(?=[^\W\d_])(?![^。\n]{{0,80}}?(?:{_HISTORY_CUE}))"
)
# A report of the result ends a treatment passage: 7剂。药后头痛减轻.
_TREATMENT_RESULT = re.compile(
    rf"(?<![饭餐])(?:药后|服后|剂后|[帖付]后|治疗后|针后|药尽|尽剂|随访|经治|翌日|次日)|{_COUNT}个?[天日周月年次]后(?!复[诊查])"
    rf"|(?:[连共又再继续]服|[服进](?:上|前|此|中)?[方药]|上[方药]服|治疗|调理|调治)[^，,。\n]{{0,6}}?{_COUNT}个?[剂帖付天日周月]"
)
_TREATMENT_END = re.compile(
    rf"{_TREATMENT_RESULT.pattern}|{_PRESENT_STATE.pattern}"
    rf"|(?<=[。\n])(?:仍|自[述诉觉]|患[者儿](?![应需宜如若])|服{_COUNT}[剂帖付][，,]|(?:上[方药])?服完)"
    r"|(?<=[，,])(?:仍(?![用以守予宜按服拟从遵取宗须需当应])|(?:效果?[不欠][佳显]|[无未]效)[，,。])"
)
_DOSE = r"[^\W\d_]{2,8} ?[(（]?(?:[\d.]{1,5} ?(?:g|克)|[一二三四五六七八九十]{1,2}[钱两分])[)）]?"
_TREATMENT_PASSAGE = re.compile(
    "|".join(
        [
            r"(?:(?<![^\W\d_])(?:治[以宜拟当予应]|法[当宜拟以]|[今急亟姑先再仍]?拟(?!诊)|方[用选以取拟])|治[宜拟])"
            rf"(?:(?!{_TREATMENT_RESULT.pattern}|[但仍惟唯]|患者|因|[，,]现)[^。；;\n]){{1,80}}",
            r"(?<![^\W\d_])(?:治疗上?)?(?:给予|予以?|投以)(?:(?![后仍但而时因]|无效|(?<=药)口服)[^\W\d]){1,20}",
            rf"(?<![^\W\d_]){_DOSE}(?:[ \u3000，,、]{{0,3}}{_DOSE}){{2,}}",
        ]
    )
)

_FOLLOWING = r"(?:以下|下列|如下|下述)"
_LIST_HEADING = re.compile(
    rf"(?:(?P<hypothetical>[如若倘][^。:：\n]{{0,8}}{_FOLLOWING}[^。:：\n]{{0,20}}"
    rf"|(?i:\b(?:return|call) (?:if|for)[a-z ]{{0,40}}))"
    rf"|(?<!有)(?:否认|无|没有|未见|未诉|未出现|未发现|不伴)有?{_FOLLOWING}[^\W\d_]{{0,8}}"
    rf"|{_FOLLOWING}[^\W\d_]{{0,6}}(?:否认|(?<!有)无|阴性|未见|未出现|没有)|否认(?:症状)?|(?<![^\W\d_])(?:无|阴性(?:症状|体征)?)"
    r"|(?i:\b(?:denie[sd](?: any of)?(?: the following(?: symptoms)?)?|negative for|pertinent negatives)))"
    r"[ \t\u3000*]{0,4}(?:[:：∶】]|(?<=症状)(?=\r?\n))"
)
_BULLET = re.compile(r"\s*(?:[-*•·●□①-⑳]|[(（]?\d{1,2}[.、)）])")
_LIST_END = re.compile(
    r"(?<![^\W\d_])(?:但|[仅惟唯]|现|目前|患者|(?:就诊|入院)时|自[述诉觉]|主要|伴有?|[另尚仍]?有|阳性|舌[质红淡暗]|(?i:but|reports|endorses|positive)\b)"
    r"|(?<=[。.])(?<!\d\.)(?=\s?\w)"
)
_DURATION = re.compile(rf"{_COUNT}个?[天日周月年]")


class Sections:
    """The headings of `text`. A section lasts until the next heading or the next visit."""

    def __init__(self, text: str) -> None:
        simplified = simplify_characters(text)
        headings: dict[int, re.Match[str] | None] = dict.fromkeys(marker.start for marker in find_visit_markers(text))
        headings.update((match.start(), match) for match in _HEADING.finditer(simplified))
        starts = sorted(headings)
        name_spans, status_spans = [], []
        for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
            if heading := headings[start]:
                name = re.sub(r"(?<![a-zA-Z])\s+", "", text[slice(*heading.span(heading.lastindex or 0))])
                if status := _get_heading_status(name):
                    end = _find_section_end(simplified, heading, end, status)
                    status_spans.append((start, end, status))
                name_spans.append((start, end, name))
        self._names = _SpanIndex(name_spans)
        self._heading_statuses = _SpanIndex(status_spans)
        self._list_statuses = _SpanIndex(_find_lists(simplified, starts))
        self._passage_statuses = _SpanIndex(
            (*match.span(), "hypothetical") for match in _TREATMENT_PASSAGE.finditer(simplified)
        )

    def get_heading(self, offset: int) -> str | None:
        """Return the heading of the section that contains `offset`, as written."""
        return self._names.get_value(offset)

    def get_status(self, offset: int) -> str | None:
        """Return the status that the context of `offset` imposes: family, historical, hypothetical, absent or None."""
        status = self._heading_statuses.get_value(offset)
        if status == "family":
            return status
        return self._list_statuses.get_value(offset) or status or self._passage_statuses.get_value(offset)


def is_commentary(heading: str | None) -> bool:
    """Return whether `heading` opens the author's discussion of a case, such as 按语."""
    return bool(heading and _COMMENTARY.fullmatch(simplify_characters(heading)))


class _SpanIndex:
    """A lookup by offset in sorted, disjoint (start, end, value) spans."""

    def __init__(self, spans: Iterable[tuple[int, int, str]]) -> None:
        self._spans = list(spans)

    def get_value(self, offset: int) -> str | None:
        index = bisect_right(self._spans, offset, key=lambda span: span[0]) - 1
        return self._spans[index][2] if index >= 0 and offset < self._spans[index][1] else None


def _get_heading_status(name: str) -> str | None:
    simplified = simplify_characters(name)
    return next((status for status, pattern in _HEADING_STATUSES.items() if pattern.search(simplified)), None)


def _find_section_end(text: str, heading: re.Match[str], limit: int, status: str) -> int:
    if status != "hypothetical" and (match := _EMPTY_HISTORY.match(text, heading.end(), limit)):
        return match.end()
    pattern = {"hypothetical": _TREATMENT_END, "historical": _HISTORY_END, "family": _FAMILY_HISTORY_END}[status]
    # The first sentence below a heading belongs to its section, whatever it starts with.
    content = re.compile(r"\w").search(text, heading.end(), limit)
    match = pattern.search(text, content.end() if content and status != "hypothetical" else heading.end(), limit)
    end = match.start() if match else limit
    # Without a colon or a space, as in 家族史无特殊, the title is the subject of one sentence.
    if heading["inline"] and text[heading.end() : heading.end() + 1].strip():
        match = re.compile(r"[。\n]").search(text, heading.end(), end)
        return match.start() if match else end
    return end


def _find_lists(text: str, section_starts: list[int]) -> Iterator[tuple[int, int, str]]:
    """Yield the span and status of each list under a denial or a condition, such as 否认以下症状：."""
    headings = list(_LIST_HEADING.finditer(text))
    for heading, limit in zip(headings, [*(match.start() for match in headings[1:]), len(text)], strict=False):
        index = bisect_right(section_starts, heading.start())
        end = _find_list_end(text, heading.end(), min([limit, *section_starts[index : index + 1]]))
        yield heading.end(), end, "hypothetical" if heading["hypothetical"] else "absent"


def _find_list_end(text: str, start: int, limit: int) -> int:
    end, is_bulleted = start, None
    for index, line in enumerate(text[start:limit].splitlines(keepends=True)):
        bullet = _BULLET.match(line)
        if is_bulleted is not None and (not line.strip() or (is_bulleted and not bullet)):
            break
        if index and not bullet and (_DURATION.search(line) or re.search("[:：]", line)):
            break
        if match := _LIST_END.search(line, bullet.end() if bullet else 0):
            return end + match.start()
        end += len(line)
        if line.strip():
            is_bulleted = bool(bullet)
            if not bullet and line.rstrip().endswith(("。", ".")):
                break
    return end
