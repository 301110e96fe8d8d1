"""The trials paper's relation head: two levels of BiGRU and attention, then a CRF over the candidates.

N is the number of Arg1 entities in the batch, W of words, S of sentences, C of candidates and P of pairs.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from .configuration import MPNetClinicalRelationConfig
from .crf import FORBIDDEN, CRFDecoder, DecodingCRF
from .features import Entities, Pairs, Words, pad_groups
from .layers import BiRNN, DistanceEmbedding, GapEmbedding, LabelEmbedding
from .schema import Schema


class TwoLevelAttention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.word_attention = nn.Linear(size, 1, bias=False)
        self.sentence_rnn = BiRNN(nn.GRU, size)
        self.sentence_attention = nn.Linear(size, 1, bias=False)

    def forward(self, states: Tensor, sentence_ids: Tensor, sentence_range: Tensor) -> tuple[Tensor, Tensor]:
        """Return a vector per sentence [N, S, size] (equations 25-28) and per window [N, size] (22-24, 29-30)."""
        word_mask = sentence_ids.unsqueeze(1) == sentence_range.unsqueeze(1)  # [N, S, W]
        word_scores = self.word_attention(states.tanh()).transpose(1, 2)
        sentences = (torch.where(word_mask, word_scores, FORBIDDEN).softmax(2) @ states).tanh()
        sentence_mask = word_mask.any(2)
        encoded = self.sentence_rnn(sentences, sentence_mask)
        weights = self.sentence_attention(encoded).squeeze(2).masked_fill(~sentence_mask, FORBIDDEN).softmax(1)
        return sentences, (weights.unsqueeze(1) @ sentences).squeeze(1)


class AttentionCRFHead(nn.Module):
    def __init__(self, config: MPNetClinicalRelationConfig, schema: Schema, entity_size: int) -> None:
        super().__init__()
        size, tag_count = config.pair_size, len(schema.relations) + 1  # tag 0 is O
        self.logit_count = tag_count
        self.projection = nn.Linear(config.state_size, size)
        self.type_marks = LabelEmbedding(config, schema, size)
        self.head_marks = DistanceEmbedding(size)
        self.word_rnn = BiRNN(nn.GRU, size)
        self.attention = TwoLevelAttention(size) if config.relation_attention else None
        self.head = nn.Linear(entity_size, size)
        self.tail = nn.Linear(entity_size, size, bias=False)
        self.gap = GapEmbedding(config)
        self.joined = nn.Linear((5 if self.attention else 3) * size, size)
        self.dropout = nn.Dropout(config.dropout)
        self.emissions = nn.Linear(size, tag_count)
        self.crf = DecodingCRF(tag_count) if config.relation_crf else None

    def forward(self, words: Words, entities: Entities, vectors: Tensor, pairs: Pairs) -> Tensor:
        """Return the emissions [P, R + 1]."""
        group, window, head = pairs.group, pairs.window[pairs.group_starts], pairs.head[pairs.group_starts]
        head_vectors = self.head(vectors)[window, head]
        states = self._encode_words(words, entities, window, head, head_vectors)  # [N, W, size]

        first, last = entities.first[pairs.window, pairs.tail], entities.last[pairs.window, pairs.tail]
        features = [states[group, first], states[group, last], states[group, entities.last[pairs.window, pairs.head]]]
        if self.attention:
            sentences, context = self.attention(states, words.sentence_ids[window], words.sentence_range)
            features += [sentences[group, entities.sentence_ids[pairs.window, pairs.tail]], context[group]]
        arguments = head_vectors[group] + self.tail(vectors)[pairs.window, pairs.tail]
        hidden = self.joined(self.dropout(torch.cat(features, 1))) + arguments + self.gap(words, entities, pairs)
        emissions = self.emissions(self.dropout(nn.functional.gelu(hidden))).float()
        return torch.cat([emissions[:, :1], emissions[:, 1:].masked_fill(~pairs.allowed, FORBIDDEN)], 1)

    def compute_loss(self, emissions: Tensor, pairs: Pairs, labels: Tensor) -> Tensor:
        tags = nn.functional.pad((labels & pairs.allowed).long(), (1, 0)).argmax(1)
        if self.crf is None:
            return nn.functional.cross_entropy(emissions, tags, reduction="sum")
        tags = pad_groups(tags, pairs.group, -1)  # [N, C]
        return self.crf.compute_loss(pad_groups(emissions, pairs.group), tags.clamp(min=0), tags >= 0)

    def create_decoder(self) -> Callable[[Tensor, Pairs], Tensor]:
        """Return the function from emissions to probabilities [P, R], on the host."""
        return partial(_compute_probabilities, self.crf.create_decoder() if self.crf else None)

    def _encode_words(self, words: Words, entities: Entities, window: Tensor, head: Tensor, vector: Tensor) -> Tensor:
        """Equations 19-21, once per Arg1, with that entity and all entity types marked on the words."""
        marks = self.type_marks(entities.types)
        shared = self.projection(words.states) + entities.words.transpose(1, 2).to(marks.dtype) @ marks
        positions = torch.arange(shared.shape[1], device=shared.device)
        nearest = positions.clamp(entities.first[window, head].unsqueeze(1), entities.last[window, head].unsqueeze(1))
        head_mask = entities.words[window, head].unsqueeze(2)
        inputs = shared[window] + self.head_marks(positions - nearest) + head_mask * vector.unsqueeze(1)
        return self.word_rnn(inputs, words.mask[window])


def _compute_probabilities(crf: CRFDecoder | None, emissions: Tensor, pairs: Pairs) -> Tensor:
    """A pair has one tag, so only its most probable relation keeps a score."""
    if crf is None:
        marginals = emissions.softmax(1)
    else:
        mask = pad_groups(torch.ones_like(pairs.group, dtype=torch.bool), pairs.group).numpy()
        marginals = torch.from_numpy(crf.compute_marginals(pad_groups(emissions, pairs.group).numpy(), mask)[mask])
    marginals = marginals[:, 1:] * pairs.allowed
    return marginals * nn.functional.one_hot(marginals.argmax(1), marginals.shape[1])
