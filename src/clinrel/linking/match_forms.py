"""The normal form in which a mention is compared with a vocabulary's names."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from clinrel.linking.abbreviations import is_short_form
from clinrel.linking.names import STOP_WORDS, get_active_substance, join_tokens, normalize_word, tokenize_name

_POSSESSIVE = re.compile(r"(?<=\w)['’][sS]\b")
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
# "A" and "S" are parts of names (hepatitis A, protein S), and "with" has an opposite.
_IGNORED_WORDS = STOP_WORDS - {"a", "s", "with"}
_NUMERALS = (
    "i ii iii iv v vi vii viii ix - xi xii xiii",
    "one two three four five six seven eight nine ten",
    "first second third fourth fifth sixth seventh eighth ninth tenth",
)
_EQUIVALENT_TOKENS = {word: str(number) for words in _NUMERALS for number, word in enumerate(words.split(), 1)} | {
    **dict.fromkeys(("positive", "pos"), "+"),
    **dict.fromkeys(("negative", "neg"), "−"),
}


class MatchForm(NamedTuple):
    tokens: tuple[str, ...]  # normalised, without stop words
    spelling_key: str
    is_abbreviation: bool
    substance_length: int  # the number of tokens before a drug's salt and dosage form


@lru_cache(maxsize=1 << 16)
def create_match_form(name: str) -> MatchForm:
    """Return the normal form of `name`.

    >>> create_match_form("Type II Tumours of the Skin").tokens
    ('type', '2', 'tumor', 'skin')
    """
    tokens = tokenize_name(_ORDINAL_SUFFIX.sub("", _POSSESSIVE.sub("", name)))
    words = [token for token in tokens if token not in _IGNORED_WORDS] or tokens
    normalized = tuple(_EQUIVALENT_TOKENS.get(word) or normalize_word(word) for word in words)
    substance_length = get_active_substance(" ".join(words)).count(" ") + 1
    return MatchForm(normalized, join_tokens(tokens), is_short_form(name) and not name.istitle(), substance_length)


def get_substance_tokens(form: MatchForm) -> tuple[str, ...]:
    """Return the tokens of `form` without a drug's salt and dosage form."""
    return form.tokens[: form.substance_length]


def get_bag_key(tokens: Iterable[str]) -> str:
    """Return a key that does not depend on the order of `tokens`."""
    return " ".join(sorted(tokens))
