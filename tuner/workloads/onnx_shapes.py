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
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tuner.workloads.onnx_nodes import StandIn, flags_of, stand_in_for

_SMALL = 1024  # elements: enough for any shape or list of axes, and too few for weights


class Value(NamedTuple):
    shape: tuple[int, ...]
    element: int  # one of TensorProto's types


class Shapes:
    """`nodes` are those that run, with each decided `If` replaced by its branch.

    `values` has each tensor whose sizes are known, and `weights` those that no input changes.
    """

    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        graph, self._dims = model.graph, dims
        self._opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
        self._data: dict[str, TensorProto] = {}
        self._blockers: dict[str, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.values: dict[str, Value] = {}
        self.weights: set[str] = set()
        given = {tensor.name for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in given]
        conditions = {name for node in graph.node if node.op_type == "If" for name in node.input}
        switches = [info.name for info in inputs if info.name in conditions]
        wanted = dict.fromkeys(_symbols(inputs), "SIZE") | dict.fromkeys(switches, "0|1")
        if flags := [f"--dim {name}={value}" for name, value in wanted.items() if name not in dims]:
            raise ValueError(f"the model has symbolic sizes. Bind them with {' '.join(flags)}")
        for name in switches:
            self._add_constant(name, numpy_helper.from_array(np.array([bool(dims[name])])))
        self._walk(graph, {})

    def is_folded(self, node: onnx.NodeProto) -> bool:
        """Whether it works on weights or on shapes alone, so that no kernel runs for it."""
        return all(name in self.weights or name in self._data for name in node.output)

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"sizes cannot be inferred past {self._blocker(name)}")
        return self.values[name]

    def _blocker(self, name: str) -> str:
        return self._blockers.get(name, f"the tensor {name}")

    def _walk(self, graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
        """`names` keep a branch's tensors apart from those of other branches."""
        for tensor in graph.initializer:
            self.weights.add(name := names.get(tensor.name, tensor.name))
            self._add_constant(name, tensor)
        for info in [*graph.input, *graph.value_info, *graph.output]:
            if value := _value_of(info.name, info.type, self._dims):
                self.values.setdefault(names.get(info.name, info.name), value)
        for node in graph.node:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(name, name) for name in tensors]
            if branch := self._branch_taken(node):
                own = [*(t.name for t in branch.initializer), *(n for x in branch.node for n in x.output)]
                inner = {**names, **{name: f"{node.output[0]}/{name}" for name in own if name}}
                self._walk(branch, inner)
                for info, name in zip(branch.output, node.output, strict=True):
                    self._visit(helper.make_node("Identity", [inner.get(info.name, info.name)], [name]))
            else:
                self._visit(node)

    def _branch_taken(self, node: onnx.NodeProto) -> onnx.GraphProto | None:
        if node.op_type != "If" or node.input[0] not in self._data:
            return None
        taken = "then_branch" if numpy_helper.to_array(self._data[node.input[0]]).all() else "else_branch"
        return next((attribute.g for attribute in node.attribute if attribute.name == taken), None)

    def _add_constant(self, name: str, tensor: TensorProto) -> None:
        self.values[name] = Value(tuple(tensor.dims), tensor.data_type)
        if math.prod(tensor.dims) <= _SMALL and tensor.data_location != TensorProto.EXTERNAL:
            self._data[name] = tensor

    def _visit(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)
        attributes = {attribute.name: attribute for attribute in node.attribute}
        inputs = [name for name in node.input if name]
        if self.weights.issuperset(inputs) and not any(a.HasField("g") for a in node.attribute):
            self.weights.update(node.output)
        causes = (self._blocker(name) for name in inputs if name not in self.values)
        self._blockers |= dict.fromkeys(
            node.output, next(causes, f"the {node.op_type} node {node.name}".strip())
        )
        # A node that onnx cannot handle leaves its outputs unknown, and whatever needs them says so.
        with suppress(Exception):
            if node.op_type == "Constant" and "value" in attributes:
                self._add_constant(node.output[0], attributes["value"].t)
            elif node.op_type == "Shape":
                axes = slice(*(flags_of(node).get(end) for end in ("start", "end")))
                sizes = np.array(self.values[inputs[0]].shape[axes], np.int64)
                self._add_constant(node.output[0], numpy_helper.from_array(sizes))
            elif node.op_type == "MatMulNBits":
                shape, element = self.values[inputs[0]]
                self.values[node.output[0]] = Value((*shape[:-1], attributes["N"].i), element)
            elif stand_in := stand_in_for(node):
                self._stand_in(node, stand_in)
            else:
                self.values |= self._infer(node, {name: self.values[name] for name in inputs})
                self._evaluate(node, inputs)

    def _stand_in(self, node: onnx.NodeProto, stand_in: StandIn) -> None:
        shapes = [self.values[node.input[slot]].shape for slot in stand_in.slots]
        if node.op_type == "FusedMatMul":
            flags = flags_of(node)
            if flags.get("transBatchA") or flags.get("transBatchB"):
                return
            for side, flag in enumerate(("transA", "transB")):
                if flags.get(flag):
                    shapes[side] = shapes[side][:-2] + shapes[side][:-3:-1]
        elements = [TensorProto.FLOAT, TensorProto.INT64 if stand_in.kind == "Gather" else TensorProto.FLOAT]
        values = {f"operand {slot}": Value(shape, elements[slot]) for slot, shape in enumerate(shapes)}
        standard = onnx.NodeProto(
            op_type=stand_in.kind, input=values, output=["out"], attribute=node.attribute
        )
        shape = self._infer(standard, values)["out"].shape
        like = "".join(node.input[stand_in.typed_like :][:1])
        element = self.values[like].element if like else TensorProto.FLOAT
        results = (name for slot, name in enumerate(node.output) if slot in stand_in.results)
        self.values |= dict.fromkeys(results, Value(shape, element))

    def _infer(self, node: onnx.NodeProto, values: Mapping[str, Value]) -> dict[str, Value]:
        # ONNX Runtime writes some nodes in their newest form, whatever the model's version.
        is_newest = node.op_type in ("QuantizeLinear", "DequantizeLinear", "LayerNormalization", "Gelu")
        schema = onnx.defs.get_schema(
            node.op_type, onnx.defs.onnx_opset_version() if is_newest else self._opset
        )
        attributes = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
        node = onnx.NodeProto(
            op_type=node.op_type, input=node.input, output=node.output, attribute=attributes
        )
        types = {name: helper.make_tensor_type_proto(v.element, v.shape) for name, v in values.items()}
        data = {name: self._data[name] for name in values if name in self._data}
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        return {name: value for name in inferred if (value := _value_of(name, inferred[name], {}))}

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
