"""Detection of the markers that start a visit inside one record: 初诊, 二诊, 复诊 and dates."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from .characters import simplify_characters

_DIGITS = {**dict(zip("〇一二三四五六七八九", range(10), strict=True)), **dict.fromkeys("零○OＯ", 0)}
_NUMBER = r"(?:\d{1,2}|[二三四]?十[一二三四五六七八九]?|[廿卅][一二三四五六七八九]?|[一二三四五六七八九])"
_SPACE = r"[ \t\u3000]{0,4}"
_DATE = re.compile(
    r"(?<![\d./-])(?:"
    rf"(?:(?:(?P<year>\d{{4}}|[一二][〇零○OＯ一二三四五六七八九]{{3}})|\d{{2,3}}|[同次翌]){_SPACE}年{_SPACE})?"
    rf"(?P<month>{_NUMBER}){_SPACE}月{_SPACE}(?:(?P<day>{_NUMBER}){_SPACE}[日号]|初?{_NUMBER}日?(?![\d余]))"
    r"|(?P<numeric>(?:19|20|１９|２０)\d\d[-/.－／．]\d{1,2}[-/.－／．]\d{1,2})日?(?!\d)"
    r"|\d{1,2}[-/.]\d{1,2}[-/.](?:19|20)\d\d(?!\d)"
    r"|\d{1,2}[-/]\d{1,2}(?= ?(?:[:：]|[初复二三四五六七八九十]诊)))"
)
_WORD = re.compile(
    rf"(?P<first>[初首]次?[就门]?诊)|第(?P<nth>{_NUMBER})(?:次?[就门]?诊|次治疗(?=[:：]))"
    rf"|(?!(?<=\d)\d)(?P<number>{_NUMBER})诊"
    rf"|(?:第?{_NUMBER}次|再次)?[复覆回]诊|再次[就来]诊|[再又末续]诊|(?P<neutral>[就来]诊(?!于)|诊疗(?=日期))"
    r"|(?i:\b(?:(?P<initial>initial visit)|follow-?up visit|return visit|visit #?(?P<visit>\d{1,2}))(?= ?[:(]))"
)
_DATE_GAP = re.compile(r"(?:日期|时间|记录)?[\s:：∶,，。()（）【】\[\]*]{0,5}(?:[上下]午|来院?|前来|患者)?")
_COLON = re.compile(rf"(?:日期|时间|记录)?(?: ?[(（][^()（）\n]{{1,20}}[)）])?{_SPACE}(?:\*\*)?[:：∶】\]]")
_LINE_START = re.compile(r"(?:\A|[\n\r])[ \t\u3000\ufeff#*•【\[(（-]{0,8}(?:\d{1,2}[.、)）] ?)?\Z")
_SENTENCE_START = re.compile(r"[。！？；;.!?][\s”【\[(（]{0,4}\Z")
_CLAUSE_START = re.compile(r"(?:[\s，,)）]|[后日天周月来]|患[者儿])\Z")
# An appointment, not a visit: 嘱一周后复诊.
_INSTRUCTION = re.compile(
    r"(?:嘱|建议|[须需应请未]|定期|按时|及时|随时|约(?![\d一两半])|下次|不适)[^\s。，,；;.]{0,12}\Z"
)
_ADVICE = re.compile(r"(?:嘱|建议|若|如(?![常前故上下旧]))[^。；;\n]{0,20}\Z")
_FOLLOW_UP = re.compile(r"[减轻消止除愈仍已诉缓平退舌脉症]|好转|改善|[如同]前|如故|加[重剧]|药后|服|未再|自[述觉]")
_PRESCRIPTION = re.compile(r"处方|方药|治[法则以宜]|方用|水煎|汤加|[\d一二两三四五六七八九十] ?[剂帖付贴钱]|\d ?克")
_REPORT = re.compile(r"[^。\n]{0,8}?(?:[查检超镜]|CT|MRI|常规|报告|化验|月经|出生|入院|出院|手术|[在于].{1,8}院)")
_TEST_RESULT = re.compile(
    r"[:：，,\s]{0,3}[^。，,\n]{0,8}?(?:[肝肾甲]功|常规|生化|血[糖脂沉]|蛋白|激素|病理|[超镜]|[心脑肌]电图|CT|MR|X线|胸片)"
)
_EXAMINATION = re.compile(r"[:：】\s]{1,3}[望闻问切舌脉神面形]")
_NOT_A_VISIT = re.compile(
    r"合参|摘要|资料|信息|所|方|处方|断|[之的]|以[来后]|医[生院师]"
    r"|(?:日期|时间)?[:：] ?[\d一二两三四五六七八九十半]{1,2}个?[天日周月]后[。.]?(?:[\r\n]|\Z)"  # an appointment
)
_COMMENTARY = re.compile(r"按语|体会|[【\[]按[】\]]|(?<![^\W\d_])按[:：]")
_CONTEXT_LENGTH = 40


@dataclass
class VisitMarker:
    start: int
    end: int
    number: int | None = None  # 1 for 初诊, 2 for 二诊; None for 复诊 or a date
    # None unless the year, month and day are all stated. Quoted: before Python 3.14, the field shadows the class.
    date: "date | None" = None
    is_explicit: bool = True  # false if only the context suggests a visit
    is_date_only: bool = False


def find_visit_markers(text: str) -> list[VisitMarker]:
    """Return one marker per visit, in text order. The first visit may have none.

    >>> [(marker.start, marker.number) for marker in find_visit_markers("头痛。嘱一周后复诊。二诊：痛止。")]
    [(10, 2)]
    """
    text = simplify_characters(text)
    markers: list[VisitMarker] = []
    visit_number = 1
    # The context since the last marker, updated incrementally so that time is linear.
    position, has_prescription, has_commentary, has_sentence = 0, False, False, False
    has_examination_heading = False
    for marker in _find_candidates(text):
        gap = text[position : marker.start]
        position = max(position, marker.start)
        has_prescription |= bool(_PRESCRIPTION.search(gap))
        has_commentary |= bool(_COMMENTARY.search(gap))
        has_sentence |= bool(re.search(r"[^\W\d_]{2}[。\n\r.;；]|[^\W\d_]{2}[^。]{20}", _DATE.sub("", gap)))
        previous = markers[-1] if markers else None
        is_line_start = _is_preceded_by(_LINE_START, text, marker.start)
        if has_commentary and not is_line_start and not (marker.is_explicit and (marker.number or 0) > visit_number):
            continue
        if previous and has_commentary and 1 < (marker.number or 0) <= (previous.number or 0):
            continue  # the commentary discusses each visit in turn
        is_earlier_date = previous and previous.date and marker.date and marker.date < previous.date
        if is_earlier_date and not (marker.number or has_prescription or is_line_start):
            continue  # a visit elsewhere, in the history
        if marker.is_date_only and not marker.is_explicit:
            continues_dates = previous.is_date_only if previous else marker.start < _CONTEXT_LENGTH
            if not (has_prescription or (is_line_start and continues_dates) or marker.start == 0):
                continue
        is_test_date = marker.is_date_only and marker.start > 0 and _TEST_RESULT.match(text, marker.end)
        if is_test_date and not (has_prescription or (previous and previous.is_date_only)):
            continue
        if text[marker.start : marker.end] == "四诊":  # also "the four examinations", which precede a prescription
            is_examination = has_examination_heading or _EXAMINATION.match(text, marker.end)
            if not (visit_number > 1 if has_prescription else visit_number == 3 and not is_examination):
                has_examination_heading |= marker.is_explicit
                continue
        if previous and marker.number == 1 and visit_number == 1:
            # After a dated 初诊, another date belongs to a visit elsewhere.
            previous.date = (previous.number == 1 and previous.date) or marker.date or previous.date
            previous.number = 1
            continue
        is_earlier_visit = marker.number is not None and marker.number <= visit_number
        if previous and is_earlier_visit and not marker.is_explicit and not _is_inferred(previous):
            continue  # a reference such as 二诊时
        if previous and not has_sentence and _is_same_visit(previous, marker, text):
            previous.date, previous.number = previous.date or marker.date, previous.number or marker.number
            previous.is_explicit |= marker.is_explicit
        else:
            # A numbered visit overrules inferred markers that would give it a higher number.
            while marker.number and 1 < marker.number <= visit_number and markers and _is_inferred(markers[-1]):
                markers.pop()
                visit_number -= 1
            markers.append(marker)
            visit_number += bool(previous or (not marker.is_date_only or has_prescription))
        visit_number = marker.number or visit_number
        position, has_prescription, has_commentary, has_sentence = marker.end, False, False, False
    return markers


def _is_inferred(marker: VisitMarker) -> bool:
    return not marker.is_explicit and marker.number is None


def _is_same_visit(previous: VisitMarker, marker: VisitMarker, text: str) -> bool:
    """Return whether two markers with no whole sentence between them name one visit: 二诊：服药七剂后复诊."""
    if previous.number and marker.number:
        return previous.number == marker.number
    if previous.date and marker.date:
        return previous.date == marker.date
    return (previous.number != 1 and not marker.is_explicit) or not re.search(r"\w", text[previous.end : marker.start])


def _find_candidates(text: str) -> list[VisitMarker]:
    dates = list(_DATE.finditer(text))
    dates_by_start, dates_by_end = {match.start(): match for match in dates}, {match.end(): match for match in dates}
    candidates = []
    for word in _WORD.finditer(text):
        start, end = word.span()
        before = (dates_by_end[n] for n in range(start, start - 8, -1) if n in dates_by_end)
        after = (dates_by_start[n] for n in range(end, end + 8) if n in dates_by_start)
        date_match = next((match for match in after if _is_adjacent(text, end, match.start())), None)
        date_match = next((match for match in before if _is_adjacent(text, match.end(), start)), date_match)
        if marker := _make_word_marker(text, word, date_match):
            candidates.append(marker)
            if date_match:
                dates_by_start.pop(date_match.start())
                dates_by_end.pop(date_match.end())
    for match in dates_by_start.values():
        start, end = match.span()
        is_start = _is_preceded_by(_LINE_START, text, start) or _is_preceded_by(_SENTENCE_START, text, start)
        has_colon = bool(_COLON.match(text, end))
        if is_start and (has_colon or not _REPORT.match(text, end)):
            candidates.append(VisitMarker(start, end, None, _parse_date(match), has_colon, is_date_only=True))
    return sorted(candidates, key=lambda marker: marker.start)


def _is_adjacent(text: str, start: int, end: int) -> bool:
    return bool(_DATE_GAP.fullmatch(text, start, end)) and not re.search(r"[。\n\r]", text[start:end])


def _make_word_marker(text: str, word: re.Match[str], date_match: re.Match[str] | None) -> VisitMarker | None:
    start, end = word.span()
    if date_match:
        start, end = min(start, date_match.start()), max(end, date_match.end())
    numeral = word["nth"] or word["number"] or word["visit"]
    number = 1 if word["first"] or word["initial"] else _parse_number(numeral) if numeral else None
    has_colon = bool(_COLON.match(text, word.end()))
    is_line_start = _is_preceded_by(_LINE_START, text, start)
    is_start = is_line_start or _is_preceded_by(_SENTENCE_START, text, start)
    if _NOT_A_VISIT.match(text, word.end()) or (word["neutral"] and not date_match):
        return None
    patterns = [_INSTRUCTION] if has_colon else [_INSTRUCTION, _ADVICE]
    if number is None and any(_is_preceded_by(pattern, text, word.start()) for pattern in patterns):
        return None
    marker = VisitMarker(start, end, number, _parse_date(date_match) if date_match else None)
    if word["neutral"]:
        # 就诊 with a date names the visit in a header, but in a history it names an earlier one elsewhere.
        marker.is_date_only, marker.is_explicit = True, has_colon or start < _CONTEXT_LENGTH
        return marker
    if has_colon or date_match or (is_line_start and re.match(r"[\s，,。]", text[end : end + 1])):
        return marker
    marker.is_explicit = False
    if number is not None and is_start:
        return marker
    is_clause_start = is_start or _is_preceded_by(_CLAUSE_START, text, start)
    is_ordinal = (number or 0) > 1 or word[0].startswith("第")
    if is_ordinal and is_clause_start and text.startswith(("，", ","), end):
        return marker
    following = _WORD.split(text[end : end + _CONTEXT_LENGTH])[0]
    return marker if is_clause_start and (is_line_start or _FOLLOW_UP.search(following)) else None


def _is_preceded_by(pattern: re.Pattern[str], text: str, offset: int) -> bool:
    return bool(pattern.search(text, max(offset - _CONTEXT_LENGTH, 0), offset))


def _parse_number(numeral: str) -> int:
    if numeral.isdecimal():
        return int(numeral)
    tens, separator, units = numeral.replace("廿", "二十").replace("卅", "三十").partition("十")
    if separator:
        return 10 * _DIGITS.get(tens, 1) + _DIGITS.get(units, 0)
    return int("".join(str(_DIGITS[character]) for character in numeral))


def _parse_date(match: re.Match[str]) -> date | None:
    parts = [match["year"], match["month"], match["day"]]
    if match["numeric"]:
        parts = re.split(r"[-/.]", unicodedata.normalize("NFKC", match["numeric"]))
    with suppress(ValueError):  # such as 2月30日 of the lunar calendar
        return date(*map(_parse_number, parts)) if all(parts) else None
    return None
