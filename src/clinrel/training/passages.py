"""Splitting of text into passages of bounded length, which limits the input size of the tokenizer."""

import re
from collections.abc import Iterator

from clinrel.modeling.words import UNSPACED

# Up to about 500 characters, ending at a sentence boundary if there is one, or else at a word boundary.
_PASSAGE = re.compile(r".{1,500}\Z|.{250,500}(?:[。！？]|[.!?](?=\s))|.{250,500}[\s,;，、；]|.{1,500}", re.DOTALL)
# Korean is written with spaces, so a line break in Hangul is a word boundary.
_CHINESE = rf"(?![\uac00-\ud7af])[{UNSPACED}\u3001-\u303f\uff01-\uff5e]"
_LINE_WRAP = re.compile(rf"(?<={_CHINESE})[ \t]*(?:\r\n|[\r\n])[ \t]*(?={_CHINESE})")


def split_passages(text: str) -> Iterator[str]:
    """Yield passages whose concatenation is `text`."""
    return (match[0] for match in _PASSAGE.finditer(text))


def unwrap_lines(text: str) -> str:
    """Remove single line breaks inside Chinese text, where they can split a word."""
    return _LINE_WRAP.sub("", text)
