"""The fraction of gold labels that a model can represent, measured by an encode-decode round trip."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .decoding import WindowResult, merge_windows
from .documents import Document, Span, get_entity_key
from .schema import Schema
from .tagging import decode_tags, encode_links, encode_tags, join_fragments, split_fragments
from .windows import Window, Windower
from .words import split_words


class Coverage(NamedTuple):
    entities: float  # in percent
    relations: float

    def __str__(self) -> str:
        return f"{self.entities:.1f}% of the entities and {self.relations:.1f}% of the relations"


def estimate_coverage(documents: Sequence[Document]) -> Coverage:
    """Estimate coverage without a tokenizer: a word counts as one token, and windows have the default sizes."""

    def tokenize_sentences(sentences: list[str]) -> list[tuple[list[int], list[Span]]]:
        offsets = [split_words(sentence, (0, len(sentence))) for sentence in sentences]
        return [([0] * len(words), words) for words in offsets]

    return measure_coverage(documents, Windower(tokenize_sentences, Schema.from_corpus(documents), 64, 254))


def measure_coverage(documents: Sequence[Document], windower: Windower, one_per_pair: bool = False) -> Coverage:
    """Measure coverage. Set `one_per_pair` for a head that predicts at most one relation per pair."""
    totals, covered = [0, 0], [0, 0]
    for document in documents:
        # The windows of raw text: at prediction time no gold entity keeps a sentence from being cut.
        windows = windower.split([document], with_labels=False)
        windower.assign_labels(document, windows)
        results = [(window, _encode_and_decode(window, windower.schema, one_per_pair)) for window in windows]
        decoded = merge_windows(document, results, windower.schema, given_entities=False)
        for index, (gold, recovered) in enumerate(
            zip(_get_label_keys(document), _get_label_keys(decoded), strict=True)
        ):
            totals[index] += len(gold)
            covered[index] += len(gold & recovered)
    return Coverage(*(100 * part / total if total else 100.0 for part, total in zip(covered, totals, strict=True)))


def _encode_and_decode(window: Window, schema: Schema, one_per_pair: bool) -> WindowResult:
    tags = encode_tags(split_fragments(window.mentions), schema.tag_layers, len(window.words))
    scores = decode_tags(tags, [[1.0] * len(window.words)] * len(tags))
    if schema.discontinuous:
        scores = join_fragments(scores, dict.fromkeys(sorted(encode_links(window.mentions)), 1.0))
    result = WindowResult(sorted(scores), scores)
    indices = {mention: index for index, mention in enumerate(result.mentions)}
    used_pairs = set()
    for head_index, tail_index, name in window.relations:
        head, tail = window.mentions[head_index], window.mentions[tail_index]
        gap = abs(window.sentence_ids[head.fragments[0][0]] - window.sentence_ids[tail.fragments[0][0]])
        types = [schema.entity_types[head.type], schema.entity_types[tail.type]]
        possible = head != tail and gap <= schema.sentence_reach and types in schema.relations.get(name, [])
        if possible and head in scores and tail in scores and not (one_per_pair and (head, tail) in used_pairs):
            used_pairs.add((head, tail))
            result.relations.append((indices[head], indices[tail], schema.relation_types.index(name), 1.0))
    return result


def _get_label_keys(document: Document) -> list[set[Any]]:
    keys = {entity["id"]: get_entity_key(entity) for entity in document["entities"]}
    relations = {(item["type"], keys[item["head"]], keys[item["tail"]]) for item in document["relations"]}
    return [set(keys.values()), relations]
