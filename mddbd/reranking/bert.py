"""Run a BERT cross-encoder on ONNX Runtime in int8, straight from its safetensors weights.

The graph uses the runtime's fused operators, with dynamic quantization. It is built at each load,
which takes about as long as reading a saved graph would.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mddbd.inference.worker import open_session

Tensor = NDArray[np.float32]

_FUSED_OPERATORS = "com.microsoft"
_OPSETS = {"": 17, _FUSED_OPERATORS: 1}
_IR_VERSION = 8
_MAX_WEIGHT = 63
"""Weights get 7 bits, since on x86 without VNNI a sum of two 8-bit products saturates."""


class BertCrossEncoder:
    """A `BertForSequenceClassification` with one label. Threads may share it."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        is_supported = (
            config.get("model_type") == "bert"
            and config.get("hidden_act", "gelu") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute"
            and len(weights.get("classifier.bias", ())) == 1
        )
        if not is_supported:
            raise ValueError("it is not a BERT cross-encoder with one score")
        self._words, self._positions, self._token_types = (
            weights[f"bert.embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        self._session = open_session(_GraphBuilder(config, weights).build(), threads=1)

    def score(self, query: Sequence[int], passage: Sequence[int]) -> float:
        """Return the logit of a pair, given the token IDs of its two segments.

        Pairs are not batched: padding only adds work, and in a quantized model changes the result.
        """
        embeddings = self._words[[*query, *passage]] + self._positions[: len(query) + len(passage)]
        embeddings[: len(query)] += self._token_types[0]
        embeddings[len(query) :] += self._token_types[1]
        [logit] = self._session.run(None, {"embeddings": embeddings[None].astype(np.float32)})
        return float(logit.item())


class _GraphBuilder:
    """Builds the graph from embeddings to logit. Each method returns the name of its output."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self._config = config
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> bytes:
        hidden = self._normalize("bert.embeddings.LayerNorm", "embeddings")
        layers = self._config["num_hidden_layers"]
        for layer in range(layers):
            hidden = self._layer(f"bert.encoder.layer.{layer}", hidden, is_last=layer == layers - 1)
        pooled = self._node("Tanh", self._linear("bert.pooler.dense", hidden))
        logit = self._linear("classifier", pooled)
        shape: list[str | int] = [1, "tokens", self._config["hidden_size"]]
        graph = helper.make_graph(
            self._nodes,
            "cross-encoder",
            [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(logit, TensorProto.FLOAT, [1, 1, 1])],
            self._constants,
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _layer(self, name: str, hidden: str, *, is_last: bool) -> str:
        """Add an encoder layer. The last computes only the first token, which the pooler reads."""
        keys = self._quantized_linear(f"{name}.attention.self.key", hidden)
        values = self._quantized_linear(f"{name}.attention.self.value", hidden)
        if is_last:
            hidden = self._node("Gather", hidden, self._constant(np.array([0], np.int64)), axis=1)
        linear = self._linear if is_last else self._quantized_linear
        attended = self._node(
            "MultiHeadAttention",
            *(linear(f"{name}.attention.self.query", hidden), keys, values),
            domain=_FUSED_OPERATORS,
            num_heads=self._config["num_attention_heads"],
        )
        hidden = self._normalize(
            f"{name}.attention.output.LayerNorm",
            self._node("Add", hidden, linear(f"{name}.attention.output.dense", attended)),
        )
        expanded = self._node(
            "Gelu", linear(f"{name}.intermediate.dense", hidden), domain=_FUSED_OPERATORS
        )
        return self._normalize(
            f"{name}.output.LayerNorm",
            self._node("Add", hidden, linear(f"{name}.output.dense", expanded)),
        )

    def _linear(self, name: str, source: str) -> str:
        weight, bias = self._parameters(name)
        product = self._node("MatMul", source, self._constant(weight.T))
        return self._node("Add", product, self._constant(bias))

    def _quantized_linear(self, name: str, source: str) -> str:
        """Add a linear layer whose weights are quantized symmetrically, by output channel."""
        weight, bias = self._parameters(name)
        scales = np.maximum(np.abs(weight).max(axis=1) / _MAX_WEIGHT, np.finfo(np.float32).tiny)
        quantized = np.rint(weight.T / scales).astype(np.int8)
        constants = quantized, scales, np.zeros(len(scales), np.int8), bias
        return self._node(
            "DynamicQuantizeMatMul",
            *(source, *map(self._constant, constants)),
            domain=_FUSED_OPERATORS,
        )

    def _normalize(self, name: str, source: str) -> str:
        return self._node(
            "LayerNormalization",
            *(source, *map(self._constant, self._parameters(name))),
            epsilon=self._config.get("layer_norm_eps", 1e-12),
        )

    def _parameters(self, name: str) -> list[Tensor]:
        return [self._weights[f"{name}.{part}"].astype(np.float32) for part in ("weight", "bias")]

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
