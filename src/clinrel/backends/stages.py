"""The stages of a model: the methods that follow its encoder and map tensors to tensors."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def list_stages(model: Any) -> list[str]:
    """Return the names of the stages that `model` uses. The stored code of release 0.1 has none."""
    is_used = {
        "tag_words": True,
        "score_relations": bool(model.schema.relations) and model.config.objective != "entities",
        "score_links": model.linker is not None,
        "score_attributes": model.attribute_head is not None,
    }
    return [name for name in is_used if is_used[name] and hasattr(model, name)]


def flatten_inputs(inputs: Iterable[Tensor | tuple[Tensor, ...]]) -> list[Tensor]:
    return [tensor for item in inputs for tensor in (item if isinstance(item, tuple) else [item])]
