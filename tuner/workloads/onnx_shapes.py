"""The shape and dtype of every tensor in an ONNX graph, found without its weights.

Exported transformers compute their shapes in the graph, which onnx.shape_inference cannot follow to the
end. So nodes are inferred one at a time, and those that work on small constants are evaluated too.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_SMALL = 1024  # elements: enough for any shape or list of axes, and too few for weights

# ONNX Runtime's own nodes, each as a standard node on some of its inputs.
_STAND_INS = {
    "QLinearAdd": ("Add", [0, 3]),
    "QLinearMul": ("Mul", [0, 3]),
    "QGemm": ("Gemm", [0, 3]),
    "DynamicQuantizeMatMul": ("MatMul", [0, 1]),
    "MatMulIntegerToFloat": ("MatMul", [0, 1]),
    **dict.fromkeys(["QLinearSoftmax", "QLinearSigmoid", "QLinearLeakyRelu"], ("Identity", [0])),
    **dict.fromkeys(["Gelu", "FastGelu", "BiasGelu", "SkipLayerNormalization"], ("Identity", [0])),
}
_OUTPUT_TYPED_LIKE = {"QGemm": 8, "MatMulIntegerToFloat": 2}  # the input that has the output's type


class Value(NamedTuple):
    shape: tuple[int, ...]
    element: int  # one of onnx.TensorProto's types


def standard_form(node: onnx.NodeProto) -> tuple[str, list[str]]:
    """The node's kind and inputs, or those of the standard node that it stands for."""
    if node.domain == "com.microsoft" and node.op_type in _STAND_INS:
        kind, slots = _STAND_INS[node.op_type]
        return kind, [node.input[slot] for slot in slots]
    return node.op_type, list(node.input)


class Shapes:
    """`values` has each tensor whose sizes are known, and `weights` those that no input changes."""

    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        graph = model.graph
        self._opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
        self._data: dict[str, onnx.TensorProto] = {}
        self.values: dict[str, Value] = {}
        self.weights = {tensor.name for tensor in graph.initializer}
        for tensor in graph.initializer:
            self._add_constant(tensor.name, tensor)
        inputs = [info for info in graph.input if info.name not in self.weights]
        if unbound := [name for name in _symbols(inputs) if name not in dims]:
            flags = " ".join(f"--dim {name}=SIZE" for name in unbound)
            raise ValueError(f"the model has symbolic sizes. Bind them with {flags}")
        for info in [*inputs, *graph.value_info, *graph.output]:
            if value := _value_of(info.name, info.type, dims):
                self.values.setdefault(info.name, value)
        for node in graph.node:
            self._visit(node)

    def is_folded(self, node: onnx.NodeProto) -> bool:
        """Whether it works on weights or on shapes alone, so that no kernel runs for it."""
        return all(name in self.weights or name in self._data for name in node.output)

    def _add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.values[name] = Value(tuple(tensor.dims), tensor.data_type)
        if math.prod(tensor.dims) <= _SMALL and tensor.data_location != onnx.TensorProto.EXTERNAL:
            self._data[name] = tensor

    def _visit(self, node: onnx.NodeProto) -> None:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        inputs = [name for name in node.input if name]
        if self.weights.issuperset(inputs) and not any(a.HasField("g") for a in node.attribute):
            self.weights.update(node.output)
        if node.op_type == "Constant" and "value" in attributes:
            self._add_constant(node.output[0], attributes["value"].t)
        elif node.op_type == "Shape" and inputs[0] in self.values:
            axes = slice(*(attributes[end].i if end in attributes else None for end in ("start", "end")))
            sizes = np.array(self.values[inputs[0]].shape[axes], np.int64)
            self._add_constant(node.output[0], numpy_helper.from_array(sizes))
        else:
            # A node that onnx cannot handle leaves its outputs unknown, and whatever needs them says so.
            with suppress(Exception):
                self._infer(node)
                self._evaluate(node, inputs)

    def _infer(self, node: onnx.NodeProto) -> None:
        kind, inputs = standard_form(node)
        # ONNX Runtime's quantizer writes these two in their newest form, whatever the model's version.
        is_newest = kind in ("QuantizeLinear", "DequantizeLinear")
        schema = onnx.defs.get_schema(kind, onnx.defs.onnx_opset_version() if is_newest else self._opset)
        values = {name: self.values[name] for name in inputs if name}
        element = None
        if kind != node.op_type:
            like = node.input[_OUTPUT_TYPED_LIKE.get(node.op_type, 0) :]
            element = self.values[like[0]].element if like and like[0] else onnx.TensorProto.FLOAT
            values = {name: Value(value.shape, onnx.TensorProto.FLOAT) for name, value in values.items()}
        attributes = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
        outputs = node.output[: schema.max_output]
        node = onnx.NodeProto(op_type=kind, input=inputs, output=outputs, attribute=attributes)
        types = {name: helper.make_tensor_type_proto(v.element, v.shape) for name, v in values.items()}
        data = {name: self._data[name] for name in inputs if name in self._data}
        for name, inferred in onnx.shape_inference.infer_node_outputs(schema, node, types, data).items():
            if value := _value_of(name, inferred, {}):
                self.values[name] = Value(value.shape, element or value.element)

    def _evaluate(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        sizes = (math.prod(self.values[name].shape) for name in node.output)
        if self._data.keys() >= set(inputs) and max(sizes) <= _SMALL:
            arrays = {name: numpy_helper.to_array(self._data[name]) for name in inputs}
            untyped = [
                [helper.make_empty_tensor_value_info(n) for n in names] for names in (arrays, node.output)
            ]
            graph = helper.make_graph([node], node.op_type, untyped[0], untyped[1])
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, arrays)
            for name, result in zip(node.output, results, strict=True):
                self._add_constant(name, numpy_helper.from_array(np.asarray(result)))


def _terms(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> list[str]:
    """A size is a sum, such as `past + 1`. One without a name is known by its tensor and axis."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return [str(dim.dim_value)]
    return [term.strip() for term in (dim.dim_param or f"{name}.{axis}").split("+")]


def _symbols(infos: Iterable[onnx.ValueInfoProto]) -> list[str]:
    axes = ((info.name, *axis) for info in infos for axis in enumerate(info.type.tensor_type.shape.dim))
    return list(dict.fromkeys(term for axis in axes for term in _terms(*axis) if not term.isdecimal()))


def _value_of(name: str, declared: onnx.TypeProto, dims: Mapping[str, int]) -> Value | None:
    tensor = declared.tensor_type
    sums = [_terms(name, *axis) for axis in enumerate(tensor.shape.dim)]
    if not tensor.HasField("shape") or not all(t.isdecimal() or t in dims for terms in sums for t in terms):
        return None
    return Value(tuple(sum(int(dims.get(term, term)) for term in terms) for terms in sums), tensor.elem_type)
