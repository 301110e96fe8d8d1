"""The inputs of the heads. B windows, W words, S sentences, E entities, P pairs, N heads of pairs, D state size."""

from typing import NamedTuple

import torch
from torch import Tensor


class Words(NamedTuple):
    states: Tensor  # [B, W, D]
    shapes: Tensor  # [B, W]
    sentence_ids: Tensor  # [B, W], -1 at padding
    sentence_range: Tensor  # [S]: 0 to S - 1, so that no head reads a size back from the device

    @property
    def mask(self) -> Tensor:
        return self.sentence_ids >= 0

    def select_rows(self, rows: slice) -> "Words":
        return Words(self.states[rows], self.shapes[rows], self.sentence_ids[rows], self.sentence_range)


class Entities(NamedTuple):
    """Predicted or given entities, in text order."""

    types: Tensor  # [B, E], -1 at padding
    words: Tensor  # [B, E, W]
    first: Tensor  # [B, E]
    last: Tensor  # [B, E]
    sentence_ids: Tensor  # [B, E], of the first word

    @classmethod
    def from_masks(cls, types: Tensor, words: Tensor, sentence_ids: Tensor) -> "Entities":
        covered = words.to(torch.uint8)
        first, last = covered.argmax(2), words.shape[2] - 1 - covered.flip(2).argmax(2)
        return cls(types, words, first, last, sentence_ids.gather(1, first))

    def compute_sentence_distances(self) -> Tensor:
        """Return the distance in sentences between the starts of each two entities [B, E, E]."""
        return (self.sentence_ids.unsqueeze(2) - self.sentence_ids.unsqueeze(1)).abs()


class Pairs(NamedTuple):
    """Candidate pairs, sorted by window, head and tail. The pairs of one head entity form a group."""

    window: Tensor  # [P]
    head: Tensor  # [P]
    tail: Tensor  # [P]
    allowed: Tensor  # [P, R]: the labels that each pair can take
    group: Tensor  # [P]
    group_starts: Tensor  # [N]: the index of each group's first pair

    @classmethod
    def from_candidates(cls, candidates: Tensor, table: Tensor, entities: Entities) -> "Pairs":
        """Select the `candidates` [B, E, E] whose two types have a label in `table` [types, types, R]."""
        types, is_real = entities.types, entities.types >= 0
        has_label = table.any(2)[types.unsqueeze(2), types.unsqueeze(1)]
        window, head, tail = (candidates & has_label & is_real.unsqueeze(2) & is_real.unsqueeze(1)).nonzero().unbind(1)
        keys = window * types.shape[1] + head
        _, group, sizes = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
        return cls(window, head, tail, table[types[window, head], types[window, tail]], group, sizes.cumsum(0) - sizes)

    def select_values(self, dense: Tensor) -> Tensor:
        """Index `dense` [B, E, E, ...] at the pairs."""
        return dense[self.window, self.head, self.tail]

    def split_groups(self, max_cost: int, group_cost: int) -> list["Pairs"]:
        """Split between groups, into parts of about `max_cost`. A pair costs 1, and a group `group_cost` more."""
        pair_count, group_count = len(self.group), len(self.group_starts)
        if pair_count + group_count * group_cost <= max_cost:
            return [self] if pair_count else []
        costs = self.group_starts + torch.arange(group_count, device=self.group.device) * group_cost
        group_counts = torch.unique_consecutive(costs // max_cost, return_counts=True)[1].tolist()
        all_starts = self.group_starts.split(group_counts)
        offsets = [int(starts[0]) for starts in all_starts]
        parts = []
        for starts, start, end in zip(all_starts, offsets, [*offsets[1:], pair_count], strict=True):
            window, head, tail, allowed, group = (values[start:end] for values in self[:5])
            parts.append(Pairs(window, head, tail, allowed, group - group[0], starts - start))
        return parts


def pad_groups(values: Tensor, group: Tensor, padding_value: float = 0, group_count: int = 0) -> Tensor:
    """Arrange `values` [P, ...] as one row per `group` [P], which is sorted, padded to the largest group."""
    sizes = torch.bincount(group, minlength=group_count)
    mask = torch.arange(int(sizes.max()), device=sizes.device) < sizes.unsqueeze(1)
    return values.new_full((*mask.shape, *values.shape[1:]), padding_value).index_put((mask,), values)


def find_relation_pairs(entities: Entities, type_pairs: Tensor, sentence_reach: int) -> Pairs:
    """Return the pairs of distinct entities that are within `sentence_reach` and have types in `type_pairs`."""
    is_near = entities.compute_sentence_distances() <= sentence_reach
    is_same = torch.eye(is_near.shape[1], dtype=torch.bool, device=is_near.device)
    return Pairs.from_candidates(is_near & ~is_same, type_pairs, entities)


def find_link_pairs(fragments: Entities, type_count: int) -> Pairs:
    """Pair each fragment with itself and with the later fragments of its type and sentence."""
    is_before = fragments.last.unsqueeze(2) < fragments.first.unsqueeze(1)
    follows = is_before & (fragments.compute_sentence_distances() == 0)
    is_same = torch.eye(follows.shape[1], dtype=torch.bool, device=follows.device)
    same_type = torch.eye(type_count, dtype=torch.bool, device=follows.device)
    return Pairs.from_candidates(follows | is_same, same_type.unsqueeze(2), fragments)
