"""Extraction of the sentences that contain an annotation."""

from collections.abc import Sequence

from clinrel.modeling.documents import Entity, Span, get_extent
from clinrel.modeling.sentences import expand_to_sentences

MAX_CONTEXT = 1000  # characters on each side; bounds the output for text without sentence boundaries


def quote_evidence(text: str, sentences: Sequence[Span], *entities: Entity) -> tuple[int, str]:
    """Return the offset and text of the sentences that contain `entities`. An ellipsis marks truncated context."""
    extent = get_extent(*entities)
    first, last = expand_to_sentences(sentences, extent)
    start, end = max(first, extent[0] - MAX_CONTEXT), min(last, extent[1] + MAX_CONTEXT)
    before, after = "…" if start > first else "", "…" if end < last else ""
    return start - len(before), before + text[start:end] + after
