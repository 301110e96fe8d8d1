"""Low-rank adaptation (LoRA) of the encoder, through peft."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from clinrel.inference.adapters import add_adapter, get_adapter_weights
from clinrel.modeling.models import ClinrelModel


@contextmanager
def train_with_adapter(model: ClinrelModel, rank: int) -> Iterator[dict[str, Tensor]]:
    """Freeze the encoder and add an adapter of `rank`; 0 adds none. On exit, merge it and fill the yielded dict."""
    weights: dict[str, Tensor] = {}
    if not rank:
        yield weights
        return
    adapted = add_adapter(model.encoder, rank)
    yield weights
    weights.update(get_adapter_weights(adapted))
    adapted.merge_and_unload()
