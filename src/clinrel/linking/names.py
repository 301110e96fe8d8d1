"""Name normalisation: tokens, spelling keys and morphological variants."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rapidfuzz.distance import OSA

CHINESE_CHARACTER = re.compile(r"[\u3400-\u9fff]")
STOP_WORDS = frozenset({"a", "an", "and", "at", "by", "for", "in", "of", "on", "or", "s", "the", "to", "with"})

_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+")
_TRADEMARK = re.compile(r"[™®©℠]|(?<=\w)\((?:TM|R)\)|(?<=[a-z]{3})TM\b")
_PLURAL_ABBREVIATION = re.compile(r"(?<=[A-Z][A-Zb])(?<!HB)['’]?s\b")  # NSAIDs and mAbs, but not HBs
_ACCENT = re.compile(r"(?<=[a-zA-Z])[\u0300-\u036f]+")
_GREEK_LETTERS = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "κ": "kappa", "λ": "lambda"}
_GREEK_MAP = str.maketrans({letter: f" {name} " for letter, name in _GREEK_LETTERS.items()})
_CHARACTER_MAP = str.maketrans(dict.fromkeys("‐‒–—", "-") | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", ""))
_MINUS_SIGN = re.compile(
    r"""(?<![^<>=(])[-−]                                       # -5, (-)
    | (?<!\b(?i:anti|post|sars))(?<!\b(?i:non|pre))[-−](?=[\s/,;)\]、\u3400-\u9fff]|$)(?!\s*\d)
      (?:(?<!\s.)|(?<=[A-Z\d]\s.)(?<!SARS\s.)|(?<=(?:Ph|Rh|am)\s.)|$|(?=[/)]))   # HER2- cancer, ER-/PR+, HER2 - cancer
    | (?<=\w)-(?=[A-Za-z]{1,4}\d*(?:\+|-(?!\w)))               # ER-PR+
    | −(?!\d)""",
    re.VERBOSE,
)
# Signs and decimal separators are tokens or parts of tokens: CD4+ is not CD4-, 2.5 is not 25, and R/R is not RR.
_TOKEN = re.compile(r"""\d+(?:[.,/]\d+)*|\b[a-z]/[a-z]\b|[^\W\d_]+|[^\w\s/.,;:()\[\]'"‘’“”、。·-]""")

_PLURAL_RULES = [(r"ies$", "y"), (r"(?<=ss|sh|ch|us)es$|(?<=x)es$", ""), (r"(?<=[a-z]{2}[a-hj-rtv-z])s$", "")]
_DRUG_TYPE = re.compile(r"drug|chemical|medic(?:ation|ine)|药", re.IGNORECASE)
_DRUG_FORM = re.compile(
    r"(?: (?:tablet|capsule|injection|(?:in|trans)fusion|therapy|treatment|supplement(?:ation)?)s?)+$"
)
_SALT = re.compile(
    r"(?:[ -](?:sul(?:f|ph)ate|(?:di)?phosphate|(?:di)?hydrochloride|hcl|hydrobromide|mes[yi]late|bes[yi]late|tosylate"
    r"|maleate|citrate|acetate|succinate|tartrate|fumarate|sodium|potassium|calcium))+$"
)
# After these, the second word determines the substance: magnesium sulfate is not magnesium citrate.
_SALT_DEPENDENT_BASE = re.compile(
    r"\b(?:\w+ium|zinc|iron|copper|silver|ferr\w+|\w*ethyl|adenosine|guanosine|creatine|dextran|heparan)$"
)
_ORTHOGRAPHY_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"ies$", "y"),
        (r"(?<=ss|sh|ch|us)es$|(?<=x)es$|(?<=[a-hj-rtv-z])s$", ""),
        (r"[ao]e(?=..)", "e"),
        (r"ph", "f"),
        (r"our", "or"),
        (r"ch|k", "c"),
        (r"z", "s"),
        (r"(?<=.{3})([a-z])\1", r"\1"),
        (r"(?<=.{5})e$", ""),  # "hives" must not become "HIV"
    ]
]
_MIN_INFLECTED_LENGTH = 5
_MIN_MISSPELLED_LENGTH = 10
_PREFIX_LENGTH = 5


def normalize_name(name: str) -> str:
    """Return `name` on one line, without control characters."""
    return _UNPRINTABLE.sub(" ", name).strip()


@lru_cache(maxsize=1 << 16)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the words, numbers and signs of `name`, without case, accents, width or trademark signs.

    >>> tokenize_name("ER-/PR+ IL-6")
    ('er', '−', 'pr', '+', 'il', '6')
    """
    text = _TRADEMARK.sub("", name)
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).translate(_CHARACTER_MAP)
    text = _PLURAL_ABBREVIATION.sub("", text).strip()
    if "-" in text or "−" in text:
        text = _MINUS_SIGN.sub("\0", text).replace("−", "-").replace("\0", "−")
    return tuple(_TOKEN.findall(text.casefold().translate(_GREEK_MAP))) or (name,)


def join_tokens(tokens: Iterable[str]) -> str:
    """Concatenate `tokens`, keeping a space only between two numbers."""
    joined = ""
    for token in tokens:
        joined += f" {token}" if joined[-1:].isdigit() and token[:1].isdigit() else token
    return joined


def get_spelling_key(name: str) -> str:
    """Return the key that all spellings of `name` share.

    >>> get_spelling_key("ＳＡＲＳ-CoV 2"), get_spelling_key("Interferon-β®")
    ('sarscov2', 'interferonbeta')
    """
    return join_tokens(tokenize_name(name))


@lru_cache(maxsize=1 << 16)
def normalize_word(word: str) -> str:
    """Remove the plural ending and regional spelling of a lowercase `word`. Short words are unchanged.

    >>> normalize_word("tumours") == normalize_word("tumor")
    True
    """
    if len(word) >= _MIN_INFLECTED_LENGTH and word.isalpha():
        for pattern, replacement in _ORTHOGRAPHY_RULES:
            word = pattern.sub(replacement, word)
    return word


def is_drug_type(entity_type: str) -> bool:
    """Return whether the name of `entity_type` denotes drugs."""
    return bool(_DRUG_TYPE.search(entity_type))


def get_active_substance(name: str) -> str:
    """Return the lowercase drug `name` without its dosage form, and without its salt if that is incidental."""
    substance = _DRUG_FORM.sub("", name)
    base = _SALT.sub("", substance)
    return substance if _SALT_DEPENDENT_BASE.search(base) else base


def get_name_variants(entity_type: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the possible base forms of `name`, each with its rule. The caller checks that a base form is in use."""
    lower = _TRADEMARK.sub("", name).lower().strip()
    if not re.search(r"\b[A-Z]{1,4}S$", name):  # AIDS is not the plural of AID
        yield from (
            (re.sub(end, singular, lower), "plural") for end, singular in _PLURAL_RULES if re.search(end, lower)
        )
    if is_drug_type(entity_type):
        substance = _DRUG_FORM.sub("", lower)
        forms = [substance, get_active_substance(lower)]
        forms += [re.sub(r"ations?$", ending, substance) for ending in ("e", "ant")]  # vaccination, anticoagulation
        yield from ((form, "drug form") for form in forms if form != lower)


def get_variant_bucket(name: str) -> tuple[str, ...]:
    """Return a hash key that is equal for any two names that satisfy `are_spelling_variants`."""
    return tuple(normalize_word(token)[:_PREFIX_LENGTH] for token in tokenize_name(name))


def are_spelling_variants(first: str, second: str) -> bool:
    """Return whether two names have the same tokens, apart from orthography and a typo in a long word.

    A typo is an omitted letter or a transposition after the word's prefix. A substituted letter is not one, because
    it often changes the meaning: osteoblastic and osteoclastic.
    """
    if get_variant_bucket(first) != get_variant_bucket(second):
        return False
    pairs = zip(*(map(normalize_word, tokenize_name(name)) for name in (first, second)), strict=True)
    return all(word == other or _is_typo(word, other) for word, other in pairs)


def _is_typo(word: str, other: str) -> bool:
    if min(len(word), len(other)) < _MIN_MISSPELLED_LENGTH or not word.isalpha() or not word.isascii():
        return False
    return OSA.distance(word, other) == 1 and (len(word) != len(other) or sorted(word) == sorted(other))
