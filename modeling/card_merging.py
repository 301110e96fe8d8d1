"""Three-way merge of a local model card with the edits made to it on the Hub.

The merge base is the card of the previous push. It is stored as digests, so text deleted on the Hub stays deleted.
"""

import hashlib
import re
from difflib import SequenceMatcher
from typing import TypedDict

CONFLICT_NOTICE = (
    "> **This card was edited on the Hub and could not be fully updated. Parts may describe earlier files.**"
)
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_TOP_LEVEL_KEY = re.compile(r"^(?=[^\s#-][^:\n]*:)", re.MULTILINE)


class CardDigests(TypedDict):
    metadata: dict[str, str]  # per top-level YAML key
    lines: list[str]


def hash_card(card: str) -> CardDigests:
    metadata, lines = _parse_card(card)
    return {
        "metadata": {key: _hash_text(block) for key, block in metadata.items()},
        "lines": list(map(_hash_text, lines)),
    }


def merge_cards(local: str, remote: str, base: CardDigests | None) -> tuple[str, bool]:
    """Return the merged card, and whether some local lines conflicted with the Hub's, which were kept.

    Metadata is merged by key, and a local change wins, so that the scores in `model-index` match the weights.
    """
    if hash_card(remote) in (base, hash_card(local)):
        return local, False
    base = base or {"metadata": {}, "lines": []}
    (local_metadata, local_lines), (metadata, remote_lines) = _parse_card(local), _parse_card(remote)
    for key in [*local_metadata, *base["metadata"]]:
        if key not in local_metadata:
            metadata.pop(key, None)
        elif _hash_text(local_metadata[key]) != base["metadata"].get(key):
            metadata[key] = local_metadata[key]
    lines, has_conflict = _merge_lines(local_lines, remote_lines if any(remote_lines) else [], base["lines"])
    body = "".join(f"{line}\n" for line in lines)
    if has_conflict:
        body = insert_notice(body, CONFLICT_NOTICE)
    return (f"---\n{''.join(metadata.values())}---\n" if metadata else "") + body, has_conflict


def insert_notice(card: str, notice: str) -> str:
    """Put `notice` under the card's title, or at its end, unless it is there already."""
    return card if notice in card else re.sub(r"(?m)^# .*\n|\Z", rf"\g<0>\n{notice}\n", card, count=1)


def _merge_lines(local: list[str], remote: list[str], base: list[str]) -> tuple[list[str], bool]:
    local_changes, remote_changes = _find_changes(base, local), _find_changes(base, remote)
    applied = [
        (start, end, lines)
        for start, end, lines in local_changes
        if not any((start, end) == other[:2] or (start < other[1] and other[0] < end) for other in remote_changes)
    ]
    has_conflict = any(change not in applied and change not in remote_changes for change in local_changes)
    # A base line that neither side changed is in the local card too.
    texts = {_hash_text(line): line for line in local}
    merged: list[str] = []
    index = 0
    for start, end, lines in sorted(applied + remote_changes):
        merged += [texts[digest] for digest in base[index:start]] + lines
        index = end
    return merged + [texts[digest] for digest in base[index:]], has_conflict


def _find_changes(base: list[str], lines: list[str]) -> list[tuple[int, int, list[str]]]:
    """Return each range of `base` that differs in `lines`, with its replacement."""
    opcodes = SequenceMatcher(None, base, list(map(_hash_text, lines)), autojunk=False).get_opcodes()
    return [(start, end, lines[first:last]) for tag, start, end, first, last in opcodes if tag != "equal"]


def _parse_card(card: str) -> tuple[dict[str, str], list[str]]:
    """Return the YAML block of each top-level metadata key, and the lines of the body."""
    card = card.replace("\r\n", "\n")
    match = _FRONT_MATTER.match(card)
    blocks = _TOP_LEVEL_KEY.split(match[1]) if match else []
    body = card[match.end() :] if match else card
    return {block.partition(":")[0]: block for block in blocks if block.strip()}, body.splitlines()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.rstrip().encode()).hexdigest()[:12]
