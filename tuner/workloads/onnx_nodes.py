"""The nodes that ONNX Runtime's quantizers and optimizers write, each as a standard node."""

from typing import NamedTuple

import onnx


class StandIn(NamedTuple):
    """A standard kind of node that, on these of a node's inputs, has a result of the same shape."""

    kind: str
    slots: tuple[int, ...]
    typed_like: int = 0  # the input with the result's type, which is float if that is absent
    results: tuple[int, ...] = (0,)


_SAME_SHAPE = (
    *("Attention", "MultiHeadAttention", "RotaryEmbedding", "SimplifiedLayerNormalization"),
    *("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"),
)
_STAND_INS = {
    "QLinearAdd": StandIn("Add", (0, 3)),
    "QLinearMul": StandIn("Mul", (0, 3)),
    "QGemm": StandIn("Gemm", (0, 3), typed_like=8),
    "FusedGemm": StandIn("Gemm", (0, 1)),
    "FusedMatMul": StandIn("MatMul", (0, 1)),
    "DynamicQuantizeMatMul": StandIn("MatMul", (0, 1)),
    "MatMulIntegerToFloat": StandIn("MatMul", (0, 1), typed_like=2),
    "EmbedLayerNormalization": StandIn("Gather", (2, 0), typed_like=2, results=(0, 2)),
    "QEmbedLayerNormalization": StandIn("Gather", (2, 0), typed_like=8),
    "QAttention": StandIn("Identity", (0,), typed_like=2),
    "SkipLayerNormalization": StandIn("Identity", (0,), results=(0, 3)),
    "SkipSimplifiedLayerNormalization": StandIn("Identity", (0,), results=(0, 3)),
    **dict.fromkeys(_SAME_SHAPE, StandIn("Identity", (0,))),
}


def stand_in_for(node: onnx.NodeProto) -> StandIn | None:
    return None if onnx.defs.has(node.op_type, node.domain) else _STAND_INS.get(node.op_type)


def standard_form(node: onnx.NodeProto) -> tuple[str, list[str]]:
    """The node's kind and inputs, or those of the standard node that it stands for."""
    if stand_in := stand_in_for(node):
        return stand_in.kind, [node.input[slot] for slot in stand_in.slots]
    return node.op_type, list(node.input)


def flags_of(node: onnx.NodeProto) -> dict[str, int]:
    return {attribute.name: attribute.i for attribute in node.attribute}
