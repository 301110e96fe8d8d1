"""The tag scheme: entities to BIO tags and back.

Tag 0 is O; 2t + 1 begins, and 2t + 2 continues, a fragment of type t. Fragments that overlap go on further layers of
tags, the longest on the first. Links join the fragments of a discontinuous entity. A flat corpus needs neither.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

from .documents import Span

MAX_WINDOW_ENTITIES = 512


class Mention(NamedTuple):
    """An entity in a window. Mentions sort in text order."""

    fragments: tuple[Span, ...]  # ranges of words
    type: int


def count_tags(type_count: int) -> int:
    return 2 * type_count + 1


def is_allowed_transition(previous: int, tag: int) -> bool:
    """The BIO rule: an I tag comes only after a B or I of its own type. A sequence starts as if after O."""
    return tag == 0 or tag % 2 == 1 or previous in (tag - 1, tag)


def split_fragments(mentions: Iterable[Mention]) -> list[Mention]:
    return sorted({Mention((fragment,), mention.type) for mention in mentions for fragment in mention.fragments})


def assign_layers(fragments: Iterable[Mention]) -> dict[Mention, int]:
    """Assign each fragment the first layer on which it overlaps no longer fragment."""
    layers: dict[Mention, int] = {}
    occupied: set[tuple[int, int]] = set()
    for fragment in sorted(fragments, key=lambda item: (item.fragments[0][0] - item.fragments[0][1], item)):
        positions, layer = range(*fragment.fragments[0]), 0
        while any((layer, position) in occupied for position in positions):
            layer += 1
        occupied.update((layer, position) for position in positions)
        layers[fragment] = layer
    return layers


def encode_tags(fragments: Iterable[Mention], layer_count: int, length: int) -> list[list[int]]:
    tags = [[0] * length for _ in range(layer_count)]
    for fragment, layer in assign_layers(fragments).items():
        if layer < layer_count:
            start, end = fragment.fragments[0]
            tags[layer][start:end] = [2 * fragment.type + 1] + [2 * fragment.type + 2] * (end - start - 1)
    return tags


def decode_tags(tags: Sequence[Sequence[int]], scores: Sequence[Sequence[float]]) -> dict[Mention, float]:
    """Return the fragments on all layers of `tags`, each with the minimum of its words' scores."""
    fragments: dict[Mention, float] = {}
    for layer, layer_scores in zip(tags, scores, strict=True):
        for start, tag in enumerate(layer):
            if tag % 2:
                end = start + 1
                while end < len(layer) and layer[end] == tag + 1:
                    end += 1
                fragments.setdefault(Mention(((start, end),), tag // 2), min(layer_scores[start:end]))
    return fragments


def encode_links(mentions: Iterable[Mention]) -> set[tuple[Mention, Mention]]:
    """Link each fragment to the next of its entity. A self-link marks a fragment that is a whole entity."""
    links: set[tuple[Mention, Mention]] = set()
    for mention in mentions:
        parts = split_fragments([mention])
        links.update(pairwise(parts) if len(parts) > 1 else [(parts[0], parts[0])])
    return links


def join_fragments(
    fragments: Mapping[Mention, float], links: Mapping[tuple[Mention, Mention], float]
) -> dict[Mention, float]:
    """Return the entities, of at most three fragments, that `links` form. An unlinked fragment is an entity."""
    joins = [(first, second) for first, second in links if first != second and {first, second} <= fragments.keys()]
    # Real text has fewer joins than fragments. An untrained model links everything, and the paths would multiply.
    joins = sorted(joins, key=lambda join: -links[join])[: 2 * len(fragments)]
    successors: dict[Mention, list[Mention]] = {}
    for first, second in joins:
        successors.setdefault(first, []).append(second)
    targets = {second for _, second in joins}
    single_paths = [
        (fragment,)
        for fragment in fragments
        if (fragment, fragment) in links or not (fragment in successors or fragment in targets)
    ]
    joined_paths: Iterable[tuple[Mention, ...]] = (
        path
        for first, second in joins
        if first not in targets
        for path in (
            [(first, second, third) for third in successors[second]] if second in successors else [(first, second)]
        )
    )
    return {
        Mention(tuple(part.fragments[0] for part in path), path[0].type): min(
            [*(fragments[part] for part in path), *(links[join] for join in pairwise(path))]
        )
        for path in chain(single_paths, islice(joined_paths, MAX_WINDOW_ENTITIES))
    }
