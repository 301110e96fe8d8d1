"""Detection of statements about all symptoms at once, such as 诸症悉除 and 余症同前."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clinrel.linking.terms import simplify_text

_CLAUSE_START = r"(?:(?<![^\W\d_])|(?<=[后剂诊]))"
_STATEMENT = re.compile(
    r"(?:(?P<remaining>(?:其?余|其[他它]|他)诸?(?:症状?|证|恙)|其余|(?<![^\W\d_])余(?=[同如皆均]))"
    r"|(?:诸|各|上述|以上|前述|所有|全部|一切|原有|临床|自觉)诸?(?:症状?|证候?|恙|不适)"
    rf"|{_CLAUSE_START}(?:患者)?(?:自?[诉述觉])?(?:[前上][症证]|症状|病情|症情|病势))(?P<predicate>[^\W\d_]{{1,12}})"
    rf"|{_CLAUSE_START}(?:患者|病)?(?:[已告遂乃即获终而]|基本|临床|完全){{0,2}}(?:[痊全治病]愈)"
)
# The first pattern that matches the predicate decides.
_CHANGES = [
    ("worsened", re.compile(r"反[增剧重甚]|有增无减")),
    ("unchanged", re.compile(r"(?:减轻|好转|改善|缓解|变化)均?[不欠]甚?[明显大著佳]")),
    ("improved", re.compile(r"(?<![未不无])[减轻][而但]?[尚仍]?未|不同程度的?(?:[减缓]|好转|改善)|几近?[消除愈]")),
    (None, re.compile(r"[未无不]见?再?(?:复发|反复|发作|加重|加剧)|稳定|平稳|未[尽全]|未完全")),
    (
        "unchanged",
        re.compile(
            r"[未无不没].{0,4}(?:[减变除消愈解退]|好转|改善|起色)|[同如][前上故旧初]|依[然旧]|仍[在然存有]|照旧"
        ),
    ),
    ("worsened", re.compile(r"加[重剧]|[增转]剧|恶化|更甚")),
    ("resolved", re.compile(r"完全缓解")),
    (
        "improved",
        re.compile(
            r"[减轻]|好转|改善|缓[解和]|[见转]好|向愈|[七八九]成|大半|[过其]半|[七八][八九]|[渐稍略大].?[消除退平愈安缓]|部分"
        ),
    ),
    ("resolved", re.compile(r"[除消愈瘥痊]|[若如]失|[悉皆均俱已尽全][平退解止去安无失]")),
]
# In 诸症消失未再复发, the change precedes the remark about recurrence.
_PREDICATE_END = re.compile(r"[但惟唯仅]|(?<=[失除愈轻转])[且而]?[未无]见?再?(?:复发|反复|发作)")
_RECURRENCE = re.compile(r"[均皆俱]?(?:[又再]次?(?:复发|出现|[发作起现])|复[发作起])")
_CONDITION = re.compile(r"(?:[若倘待俟冀]|如果|可望|以期|以免|直至|以防)[^。；;\n]{0,16}\Z")
_EXPECTATION = re.compile(r"[可自当必][望能]?[除消愈退解]|[即则方]可|后[再可方停]")


class Statement(NamedTuple):
    start: int
    end: int
    change: str
    is_about_remaining: bool  # 余症 excludes the symptoms that the visit names
    is_recurrence: bool = False  # 诸症复发 also covers the symptoms that had resolved


def find_statements(text: str) -> Iterator[Statement]:
    """Yield the statements in `text`."""
    simplified = simplify_text(text)
    for match in _STATEMENT.finditer(simplified):
        predicate = _PREDICATE_END.split(match["predicate"] or "痊愈")[0]
        if _EXPECTATION.search(predicate) or _CONDITION.search(simplified, max(match.start() - 20, 0), match.start()):
            continue
        if _RECURRENCE.match(predicate):
            yield Statement(*match.span(), "worsened", bool(match["remaining"]), is_recurrence=True)
        elif change := next((change for change, pattern in _CHANGES if pattern.search(predicate)), None):
            yield Statement(*match.span(), change, bool(match["remaining"]))
