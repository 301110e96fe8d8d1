"""A BERT or MPNet encoder as an int8 ONNX graph. B windows, T tokens, H hidden size; states are [B * T, H].

The graph is built directly from ONNX Runtime's fused operators. A traced graph is fused only where the optimiser
recognises a pattern, which changes between transformers releases and does not cover MPNet's relative position bias.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from clinrel.modeling.onnx_file import DIGEST_KEY

_CONTRIB_DOMAIN = "com.microsoft"
# Seven bits: on a CPU without VNNI, sums of 8-bit products saturate.
_MAX_WEIGHT = 63
_MAX_ACTIVATION, _ZERO_POINT = 127, 128
_SMOOTHING_EXPONENT = 0.4  # SmoothQuant's alpha


class ChannelStatistics(NamedTuple):
    """Statistics of each input channel of a linear layer, on the calibration text."""

    maximum: Tensor  # of the absolute value
    total: Tensor
    token_count: int


@torch.inference_mode()
def build_encoder_graph(encoder: Any, run_calibration: Callable[[], object], digest: str) -> onnx.ModelProto:
    """Return the graph from `input_ids` and `attention_mask` [B, T], padded on the right, to `states` [B, T, H]."""
    config = encoder.config
    graph = _GraphBuilder(_collect_statistics(encoder, run_calibration))
    length = graph.add_node("Shape", "input_ids", start=1)
    embeddings = _add_embeddings(graph, encoder, length)
    batch_shape, flat_shape = graph.add_node("Shape", embeddings), torch.tensor([-1, config.hidden_size])
    states = graph.add_node("Reshape", embeddings, flat_shape)
    mask = graph.add_node("Cast", "attention_mask", to=TensorProto.INT32)
    position_bias = _add_position_bias(graph, encoder, length) if config.model_type == "mpnet" else ""
    for layer in encoder.encoder.layer:
        if config.model_type == "mpnet":
            attention, norm = layer.attention.attn, layer.attention.LayerNorm
            projections, output = (attention.q, attention.k, attention.v), attention.o
        else:
            attention, norm = layer.attention.self, layer.attention.output.LayerNorm
            projections, output = (attention.query, attention.key, attention.value), layer.attention.output.dense
        products, biases = zip(*graph.add_products(states, *projections), strict=True)
        context = graph.add_node(
            "MultiHeadAttention",
            *(graph.add_node("Reshape", product, batch_shape) for product in products),
            *(torch.cat(biases), mask, position_bias),
            domain=_CONTRIB_DOMAIN,
            num_heads=config.num_attention_heads,
        )
        states = graph.add_residual(graph.add_node("Reshape", context, flat_shape), output, states, norm)
        # The tanh approximation of GELU is faster, and its error is far below that of quantisation.
        [product_and_bias] = graph.add_products(states, layer.intermediate.dense)
        intermediate = graph.add_node("FastGelu", *product_and_bias, domain=_CONTRIB_DOMAIN)
        states = graph.add_residual(intermediate, layer.output.dense, states, layer.output.LayerNorm)
    graph.add_node("Reshape", states, batch_shape)

    describe_tensor = helper.make_tensor_value_info
    inputs = [describe_tensor(name, TensorProto.INT64, ["batch", "length"]) for name in ("input_ids", "attention_mask")]
    graph.nodes[-1].output[0] = "states"
    outputs = [describe_tensor("states", TensorProto.FLOAT, ["batch", "length", config.hidden_size])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "encoder", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)],
        ir_version=8,
        producer_name="clinrel",
    )
    helper.set_model_props(model, {DIGEST_KEY: digest})
    return model


class _GraphBuilder:
    def __init__(self, statistics: dict[nn.Module, ChannelStatistics]) -> None:
        self._statistics = statistics
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add a node and return the name of its output. A tensor among `inputs` becomes a constant."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_products(self, states: str, *layers: nn.Linear) -> list[tuple[str, Tensor]]:
        """Multiply `states` by each layer's weights in int8. Return each product and the bias to add to it.

        Each token has its own scale: with one static scale, outlier tokens double MPNet's error. Outlier channels are
        scaled down, and their weights up (SmoothQuant). The bias absorbs the mean error of rounding the weights.
        """
        statistics = self._statistics[layers[0]]
        weight_norms = torch.cat([layer.weight for layer in layers]).square().mean(0).sqrt()
        # A channel that was small on the calibration text may be larger on other text.
        maxima, weight_norms = (
            values.clamp(min=float(values.median()) + 1e-12) for values in (statistics.maximum, weight_norms)
        )
        gains = (maxima / weight_norms) ** _SMOOTHING_EXPONENT
        states = self.add_node("Mul", states, 1 / gains)
        peaks = self.add_node("ReduceMax", self.add_node("Abs", states), axes=[1], keepdims=0)  # [B * T]
        scales = self.add_node(
            "Add", self.add_node("Mul", peaks, torch.tensor(1 / _MAX_ACTIVATION)), torch.tensor(1e-12)
        )
        zero_point = torch.tensor([_ZERO_POINT], dtype=torch.uint8)
        zero_points = self.add_node("Expand", zero_point, self.add_node("Shape", scales))
        quantized = self.add_node("QuantizeLinear", states, scales, zero_points, axis=0)
        scale_column = self.add_node("Unsqueeze", scales, torch.tensor([1]))
        outputs = []
        for layer in layers:
            weights = (layer.weight * gains).T
            weight_scales = weights.abs().amax(0).clamp(min=1e-12) / _MAX_WEIGHT  # per output channel
            rounded = (weights / weight_scales).round()
            mean_error = (statistics.total / statistics.token_count / gains) @ (weights - rounded * weight_scales)
            inputs = (quantized, rounded.to(torch.int8), torch.tensor(1.0), weight_scales, zero_point[0])
            product = self.add_node("MatMulIntegerToFloat", *inputs, domain=_CONTRIB_DOMAIN)
            outputs.append((self.add_node("Mul", product, scale_column), layer.bias + mean_error))
        return outputs

    def add_residual(self, states: str, layer: nn.Linear, residual: str, norm: nn.LayerNorm) -> str:
        """Add `norm(layer(states) + residual)`."""
        [product_and_bias] = self.add_products(states, layer)
        return self.add_layer_norm(self.add_node("Add", self.add_node("Add", *product_and_bias), residual), norm)

    def add_layer_norm(self, states: str, norm: nn.LayerNorm) -> str:
        return self.add_node("LayerNormalization", states, norm.weight, norm.bias, epsilon=norm.eps)

    def _add_constant(self, value: Tensor) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value.detach().contiguous().numpy(), name))
        return name


def _add_embeddings(graph: _GraphBuilder, encoder: Any, length: str) -> str:
    embeddings = encoder.embeddings
    positions = embeddings.position_embeddings.weight
    if encoder.config.model_type == "mpnet":
        positions = positions[embeddings.padding_idx + 1 :]
    else:
        positions = positions + embeddings.token_type_embeddings.weight[0]
    words = graph.add_node("Gather", embeddings.word_embeddings.weight, "input_ids")
    total = graph.add_node("Add", words, graph.add_node("Slice", positions, torch.tensor([0]), length))
    return graph.add_layer_norm(total, embeddings.LayerNorm)


def _add_position_bias(graph: _GraphBuilder, encoder: Any, length: str) -> str:
    """Add MPNet's bias [1, heads, T, T], from a table of the bucket of each pair of positions."""
    stack, positions = encoder.encoder, torch.arange(encoder.config.max_position_embeddings)
    table = stack.relative_position_bucket(positions - positions.unsqueeze(1)).to(torch.int32)
    buckets = graph.add_node("Slice", table, torch.tensor([0, 0]), graph.add_node("Concat", length, length, axis=0))
    return graph.add_node("Gather", stack.relative_attention_bias.weight.T.unsqueeze(0), buckets, axis=2)


def _collect_statistics(
    encoder: nn.Module, run_calibration: Callable[[], object]
) -> dict[nn.Module, ChannelStatistics]:
    statistics: dict[nn.Module, ChannelStatistics] = {}

    def update_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        states = inputs[0].flatten(0, -2)
        maximum, total, token_count = statistics.get(layer, (torch.zeros(()), torch.zeros(()), 0))
        maximum = maximum.maximum(states.abs().amax(0))
        statistics[layer] = ChannelStatistics(maximum, total + states.sum(0), token_count + len(states))

    with ExitStack() as hooks:
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(update_statistics))
        run_calibration()
    return statistics
