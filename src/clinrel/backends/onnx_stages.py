"""Export of the torch modules after the encoder to float32 ONNX graphs, one per stage of the model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from clinrel.backends.stages import flatten_inputs, list_stages
from clinrel.modeling.features import Entities, Pairs, Words

# For each of ONNX's gates, its index in torch's weights.
_GATE_ORDERS = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


class _OnnxBiRNN(nn.Module):
    """A `BiRNN` as one bidirectional operator that skips padding. The exporter would decompose it into a loop."""

    def __init__(self, rnn: Any) -> None:
        super().__init__()
        self.operator, self.hidden_size = rnn.forwards.mode, rnn.forwards.hidden_size

        def stack_weights(name: str) -> Tensor:
            order = _GATE_ORDERS[self.operator]
            weights = torch.stack([getattr(cell, name).detach() for cell in (rnn.forwards, rnn.backwards)])
            return weights.unflatten(1, (len(order), -1))[:, order].flatten(1, 2)

        self.input_weights = nn.Buffer(stack_weights("weight_ih_l0"))
        self.hidden_weights = nn.Buffer(stack_weights("weight_hh_l0"))
        self.biases = nn.Buffer(torch.cat([stack_weights("bias_ih_l0"), stack_weights("bias_hh_l0")], 1))

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        attributes: dict[str, Any] = {"direction": "bidirectional", "hidden_size": self.hidden_size}
        if self.operator == "GRU":
            attributes["linear_before_reset"] = 1
        states = torch.onnx.ops.symbolic(
            self.operator,
            (inputs.transpose(0, 1), self.input_weights, self.hidden_weights, self.biases, mask.long().sum(1).int()),
            attributes,
            dtype=inputs.dtype,
            shape=(inputs.shape[1], 2, inputs.shape[0], self.hidden_size),
        )
        return states.permute(2, 0, 1, 3).flatten(2)


class _Stage(nn.Module):
    """Calls the model's method `name` with flat tensors, which it groups as in `example`."""

    def __init__(self, model: nn.Module, name: str, example: tuple[Any, ...]) -> None:
        super().__init__()
        self.model, self.name = model, name
        self.input_sizes = [(type(item), len(flatten_inputs([item]))) for item in example]

    def forward(self, *tensors: Tensor) -> Any:
        remaining = iter(tensors)
        inputs = [
            next(remaining) if kind is Tensor else kind(*islice(remaining, size)) for kind, size in self.input_sizes
        ]
        return getattr(self.model, self.name)(*inputs)


def export_stages(model: Any) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Yield the name and graph of each stage. A graph's inputs are named by their indices in `flatten_inputs`."""
    heads = deepcopy(model, {id(model.encoder): nn.Identity(), id(model.tokenizer): None}).eval()
    for name, module in list(heads.named_modules()):
        if type(module).__name__ == "BiRNN":  # by name, because remote code has classes of its own
            heads.set_submodule(name, _OnnxBiRNN(module))
    examples = _make_example_inputs(model)
    for name in list_stages(model):
        tensors = flatten_inputs(examples[name])
        shapes = tuple(dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in tensors)
        with _silence_exporter():
            program: Any = torch.onnx.export(
                _Stage(heads, name, examples[name]).eval(),
                tuple(tensors),
                input_names=[f"input_{index}" for index in range(len(tensors))],
                dynamic_shapes=(shapes,),
                verbose=False,
            )
        yield name, program.model_proto


def _make_example_inputs(model: Any) -> dict[str, tuple[Any, ...]]:
    """Only shapes and types are traced. Each dynamic size is distinct and above 1, so that none is specialised."""
    window_count, token_count, word_count, sentence_count, entity_count, pair_count, group_count = 2, 9, 8, 3, 5, 7, 6

    def make_indices(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.long)

    def make_pairs(label_count: int) -> Pairs:
        window, head, tail, group = (make_indices(pair_count) for _ in range(4))
        return Pairs(window, head, tail, make_indices(pair_count, label_count).bool(), group, make_indices(group_count))

    tokens = torch.zeros(window_count, token_count, model.config.encoder_config.hidden_size)
    states = torch.zeros(window_count, word_count, model.config.state_size)
    shapes, sentence_ids = make_indices(window_count, word_count), make_indices(window_count, word_count)
    words = Words(states, shapes, sentence_ids, make_indices(sentence_count))
    types, first, last, entity_sentence_ids = (make_indices(window_count, entity_count) for _ in range(4))
    entity_words = make_indices(window_count, entity_count, word_count).bool()
    entities = Entities(types, entity_words, first, last, entity_sentence_ids)
    return {
        "tag_words": (tokens, make_indices(window_count, word_count, 2), shapes, sentence_ids),
        "score_relations": (words, entities, make_pairs(len(model.schema.relations))),
        "score_links": (words, entities, make_pairs(1)),
        "score_attributes": (states, entities),
    }


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """The exporter warns about torchvision operators and its own deprecations."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
