"""Sigmoid multi-head selection: `V_r tanh(U z_j + W z_i + b)`, for pairs of entities only."""

import warnings
from collections.abc import Callable

from torch import Tensor, nn

from .configuration import ClinrelConfig
from .features import Entities, Pairs, Words
from .layers import GapEmbedding


class MultiHeadSelection(nn.Module):
    """Classifies each label of each pair independently, so one entity can be in many relations."""

    def __init__(self, config: ClinrelConfig, entity_size: int, label_count: int) -> None:
        super().__init__()
        self.logit_count = label_count
        self.head = nn.Linear(entity_size, config.pair_size)
        self.tail = nn.Linear(entity_size, config.pair_size, bias=False)
        self.gap = GapEmbedding(config)
        with warnings.catch_warnings():  # a corpus without relations has no labels
            warnings.filterwarnings("ignore", "Initializing zero-element tensors")
            self.labels = nn.Linear(config.pair_size, label_count)

    def forward(self, words: Words, entities: Entities, vectors: Tensor, pairs: Pairs) -> Tensor:
        """Return the logits [P, R]."""
        arguments = self.head(vectors)[pairs.window, pairs.head] + self.tail(vectors)[pairs.window, pairs.tail]
        return self.labels((arguments + self.gap(words, entities, pairs)).tanh()).float()

    def compute_loss(self, logits: Tensor, pairs: Pairs, labels: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(
            logits, labels.float(), weight=pairs.allowed.float(), reduction="sum"
        )

    def create_decoder(self) -> Callable[[Tensor, Pairs], Tensor]:
        """Return the function from logits to probabilities [P, R], on the host."""
        return lambda logits, pairs: logits.sigmoid() * pairs.allowed
