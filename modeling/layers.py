"""The layers that both models share. B windows, T tokens, W words, E entities, P pairs, D state size.

No `forward` reads a value back from the device or branches on one, so each runs asynchronously and exports to ONNX.
"""

import numpy as np
import torch
from torch import Tensor, nn

from .configuration import ClinrelConfig
from .crf import FORBIDDEN, CRFDecoder, DecodingCRF
from .devices import move_to_device
from .features import Entities, Pairs, Words
from .schema import Schema
from .tagging import count_tags, is_allowed_transition
from .words import Shape

# Constant tables are NumPy arrays: transformers leaves a non-persistent buffer as uninitialised memory.
_DISTANCE_BUCKETS = np.array([1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 45])
_MAX_COUNT = 3
TYPE_SIZE = 32


def gather_words(states: Tensor, indices: Tensor) -> Tensor:
    """Index `states` [B, W, D] at the word `indices` [B, E]."""
    return states.gather(1, indices.unsqueeze(2).expand(-1, -1, states.shape[2]))


def compute_masked_mean(mask: Tensor, states: Tensor) -> Tensor:
    """Return the mean of the `states` [B, W, D] that each row of `mask` [B, E, W] selects."""
    weights = mask.to(states.dtype)
    return (weights / weights.sum(2, keepdim=True).clamp(min=1)) @ states


class BiRNN(nn.Module):
    """A bidirectional RNN that ignores padding. Unlike a packed sequence, it needs no lengths on the host."""

    def __init__(self, cell: type[nn.GRU] | type[nn.LSTM], size: int) -> None:
        super().__init__()
        self.forwards = cell(size, size // 2, batch_first=True)
        self.backwards = cell(size, size // 2, batch_first=True)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        steps = torch.arange(inputs.shape[1], device=inputs.device)
        reversed_steps = torch.where(mask, mask.sum(1, keepdim=True) - 1 - steps, steps)
        backwards = gather_words(self.backwards(gather_words(inputs, reversed_steps))[0], reversed_steps)
        return torch.cat([self.forwards(inputs)[0], backwards], 2)


class WordEncoder(nn.Module):
    """Pools token states into word states [B, W, D] and runs the bidirectional recurrent layer over them."""

    def __init__(self, config: ClinrelConfig, cell: type[nn.GRU] | type[nn.LSTM], token_size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(token_size, config.state_size)
        self.shapes = nn.Embedding(2 * len(Shape), config.state_size)
        self.norm = nn.LayerNorm(config.state_size)
        self.rnn = BiRNN(cell, config.state_size)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, tokens: Tensor, word_tokens: Tensor, shapes: Tensor, sentence_ids: Tensor) -> Tensor:
        projected = self.projection(self.dropout(tokens.to(self.projection.weight.dtype)))
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        token_mask = (positions >= word_tokens[..., :1]) & (positions < word_tokens[..., 1:])  # [B, W, T]
        inputs = self.norm(compute_masked_mean(token_mask, projected) + self.shapes(shapes))
        return self.dropout(inputs + self.rnn(self.dropout(inputs), sentence_ids >= 0))


class Tagger(nn.Module):
    """A CRF over BIO tags, with L tag layers and K tags."""

    def __init__(self, config: ClinrelConfig, schema: Schema) -> None:
        super().__init__()
        self.layer_count, tags = schema.tag_layers, range(count_tags(len(schema.entity_types)))
        self.emissions = nn.Linear(config.state_size, self.layer_count * len(tags))
        self.crf = DecodingCRF(len(tags))
        self.allowed = np.array([[is_allowed_transition(previous, tag) for tag in tags] for previous in tags])

    def forward(self, states: Tensor) -> Tensor:
        """Return the emissions [B, W, L, K]."""
        return self.emissions(states).unflatten(2, (self.layer_count, -1)).float()

    def compute_loss(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Return the loss of `tags` [B, W, L], which are negative at padding."""
        emissions, tags = (values.transpose(1, 2).flatten(0, 1) for values in (emissions, tags.clamp(min=0)))
        allowed = move_to_device(self.allowed, mask.device)
        return self.crf.compute_loss(emissions, tags, mask.repeat_interleave(self.layer_count, 0), allowed)

    def create_decoder(self) -> CRFDecoder:
        return self.crf.create_decoder(torch.from_numpy(self.allowed))


class LabelEmbedding(nn.Embedding):
    """Embeds entity types, with -1 for padding. If `label_embedding` is off, all types share one vector."""

    def __init__(self, config: ClinrelConfig, schema: Schema, size: int) -> None:
        super().__init__(len(schema.entity_types) + 1, size)
        self.enabled = config.label_embedding

    def forward(self, types: Tensor) -> Tensor:
        return super().forward((types + 1) * int(self.enabled))


class EntityEmbedding(nn.Module):
    """An entity's vector [B, E, size]: its first and last word, the mean of its words, and its type embedding."""

    def __init__(self, config: ClinrelConfig, schema: Schema) -> None:
        super().__init__()
        self.size = 3 * config.state_size + TYPE_SIZE
        self.types = LabelEmbedding(config, schema, TYPE_SIZE)

    def forward(self, states: Tensor, entities: Entities) -> Tensor:
        boundaries = [gather_words(states, indices) for indices in (entities.first, entities.last)]
        return torch.cat([*boundaries, compute_masked_mean(entities.words, states), self.types(entities.types)], 2)


class DistanceEmbedding(nn.Embedding):
    """Embeds a signed distance in words, in roughly logarithmic buckets."""

    def __init__(self, size: int) -> None:
        super().__init__(2 * len(_DISTANCE_BUCKETS) + 1, size)

    def forward(self, distances: Tensor) -> Tensor:
        buckets = (distances.abs().unsqueeze(-1) >= move_to_device(_DISTANCE_BUCKETS, distances.device)).sum(-1)
        return super().forward(len(_DISTANCE_BUCKETS) + distances.sign() * buckets)


class GapEmbedding(nn.Module):
    """Embeds the span between a pair's entities [P, size]: its length, words, clause breaks and same-type entities."""

    def __init__(self, config: ClinrelConfig) -> None:
        super().__init__()
        self.distance = DistanceEmbedding(config.pair_size)
        self.counts = nn.Embedding(4 * (_MAX_COUNT + 1), config.pair_size)
        self.words = nn.Linear(config.state_size, config.pair_size)

    def forward(self, words: Words, entities: Entities, pairs: Pairs) -> Tensor:
        window, types = pairs.window, entities.types
        earlier, later = torch.minimum(pairs.head, pairs.tail), torch.maximum(pairs.head, pairs.tail)
        end = entities.first[window, later]
        start = torch.minimum(entities.last[window, earlier] + 1, end)
        length = end - start

        def sum_over_gap(values: Tensor) -> Tensor:  # [B, W, n] -> [P, n]
            sums = nn.functional.pad(values.cumsum(1), (0, 0, 1, 0))
            return sums[window, end] - sums[window, start]

        break_count = sum_over_gap((words.shapes % len(Shape) == int(Shape.CLAUSE_BREAK)).long().unsqueeze(2))[:, 0]
        # [B, E, E]: the number of entities of i's type, up to entity j
        same_type = (types.unsqueeze(2) == types.unsqueeze(1)).long().cumsum(2)
        before_later = torch.maximum(later - 1, earlier)
        same_type_counts = [
            same_type[window, side, before_later] - same_type[window, side, earlier]
            for side in (pairs.head, pairs.tail)
        ]
        sentence_distance = pairs.select_values(entities.compute_sentence_distances())
        counts = torch.stack([break_count, *same_type_counts, sentence_distance], 1).clamp(max=_MAX_COUNT)
        table_offsets = torch.arange(4, device=counts.device) * (_MAX_COUNT + 1)
        mean_state = sum_over_gap(self.words(words.states).float()) / length.clamp(min=1).unsqueeze(1)
        distance = self.distance((pairs.tail - pairs.head).sign() * (length + 1))
        return distance + self.counts(counts + table_offsets).sum(1) + mean_state.to(distance.dtype)


class AttributeHead(nn.Module):
    """Classifies each of A attributes into V classes: "not set", then the attribute's values."""

    def __init__(self, config: ClinrelConfig, schema: Schema, entity_size: int) -> None:
        super().__init__()
        attributes = [schema.attributes[name] for name in schema.attribute_names]
        class_count = 1 + max(len(attribute["values"]) for attribute in attributes)
        self.classifier = nn.Sequential(
            nn.Linear(entity_size, config.pair_size),
            nn.GELU(),
            nn.Linear(config.pair_size, len(attributes) * class_count),
        )
        value_counts = [
            [len(attribute["values"]) * (entity_type in attribute["types"]) for attribute in attributes]
            for entity_type in [None, *schema.entity_types]
        ]
        # [1 + entity types, A, V]. Row 0 is for padding, whose only class is "not set".
        self.allowed = np.arange(class_count) <= np.array(value_counts)[..., None]

    def forward(self, vectors: Tensor, entities: Entities) -> Tensor:
        """Return the logits [B, E, A, V]."""
        allowed = move_to_device(self.allowed, vectors.device)[entities.types + 1]
        return self.classifier(vectors).float().unflatten(2, self.allowed.shape[1:]).masked_fill(~allowed, FORBIDDEN)

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = logits.flatten(0, 2), labels.flatten()
        # Dev data may give an entity an attribute that its type never had in training.
        is_allowed = logits.gather(1, labels.unsqueeze(1)).squeeze(1) > FORBIDDEN
        return (nn.functional.cross_entropy(logits, labels, reduction="none") * is_allowed).sum()
