"""The problems in an ONNX model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, inliner

from tuner.operators import Key, TensorInfo, key_of
from tuner.operators.activations import IDENTITY
from tuner.operators.dtypes import FLOATS, QUANTIZED
from tuner.operators.matmul.describe import MatMulCall
from tuner.operators.streaming.elementwise import ElementwiseProblem
from tuner.operators.streaming.walks import Placement, Walk
from tuner.workloads.onnx_nodes import flags_of, standard_form
from tuner.workloads.onnx_shapes import Shapes
from tuner.workloads.rows import Row, Skipped, UntunableError

MAX_MODEL_BYTES = 1 << 31  # Protocol Buffers' own limit; larger models keep their weights in other files

_DTYPES: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.UINT8: "u8",
    TensorProto.INT8: "s8",
    TensorProto.UINT16: "u16",
    TensorProto.INT16: "s16",
    TensorProto.UINT32: "u32",
    TensorProto.INT32: "s32",
}
_RHS_SLOT = {"MatMul": 1, "Gemm": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
_ELEMENTWISE = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Pow": "power",
    "Max": "maximum",
    "Min": "minimum",
}
_VIEWS = ("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Dropout")


def read_onnx(path: Path, dims: Mapping[str, int]) -> Iterator[Row | Skipped]:
    try:
        graph = _Graph(_load(path), dims)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{path}: {error}") from None
    skipped = defaultdict(list)
    for number, node in enumerate(graph.shapes.nodes):
        if graph.shapes.is_folded(node) or node.op_type in _VIEWS:
            continue
        name = node.name or f"{node.op_type}_{number}"
        try:
            yield Row(f"{path}: node {name}", graph.fields(node))
        except UntunableError as error:
            skipped[str(error)].append(name)
        except (ValueError, IndexError) as error:
            skipped[f"{node.op_type}: {error}"].append(name)
    for reason, (name, *others) in skipped.items():
        yield Skipped(f"{path}: node {name}{f' and {len(others)} more' if others else ''}", reason)


def _load(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ValueError(f"an ONNX file may have at most {MAX_MODEL_BYTES >> 30} GiB")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError("it is not an ONNX model, or it is cut short") from None
    if not model.graph.node:
        raise ValueError("it is not an ONNX model, or it has no nodes")
    return inliner.inline_local_functions(model) if model.functions else model


class _Graph:
    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        self.shapes = Shapes(model, dims)
        self._consumers = defaultdict(list)
        self._before_dequantizing: dict[str, str] = {}
        for node in self.shapes.nodes:
            for name in node.input:
                self._consumers[name].append(node)
            for source, result in zip(node.input[:1], node.output, strict=False):
                if node.op_type == "DequantizeLinear":
                    self._before_dequantizing[result] = source
                elif node.op_type in _VIEWS and source in self._before_dequantizing:
                    self._before_dequantizing[result] = self._before_dequantizing[source]

    def fields(self, node: onnx.NodeProto) -> Mapping[str, object]:
        kind, inputs = standard_form(node)
        if kind in _RHS_SLOT:
            return self._matmul(node, inputs[0], inputs[_RHS_SLOT[kind]])
        if kind in _ELEMENTWISE:
            if len(inputs) != 2:
                raise ValueError(f"it has {len(inputs)} operands, and only two are taken")
            return {"operator": _ELEMENTWISE[kind], **self._elementwise(node, inputs)}
        if kind == "Gather":
            return {"operator": "embedding_lookup", **self._lookup(node, inputs[0], inputs[1])}
        inside = ", and its subgraphs are not read" if kind in ("If", "Loop", "Scan") else ""
        raise UntunableError(f"there is no operator for {node.op_type}{inside}")

    def _lookup(self, node: onnx.NodeProto, table: str, indices: str) -> Key:
        shape = self._shape(table)
        if len(shape) < 2 or flags_of(node).get("axis", 0) % len(shape):
            raise ValueError("only whole rows of a table are an embedding lookup")
        sizes = {
            "rows": shape[0],
            "columns": math.prod(shape[1:]),
            "lookups": math.prod(self._shape(indices)),
        }
        return {**sizes, "dtype": self._fused_dtype([table], node.output[0])}

    def _matmul(self, node: onnx.NodeProto, lhs: str, rhs: str) -> Key:
        flags, out = flags_of(node), node.output[0]
        if flags.get("transBatchA") or flags.get("transBatchB"):
            raise ValueError("its batch axes are transposed")
        transposes = bool(flags.get("transA")), bool(flags.get("transB"))
        call = MatMulCall(*transposes, 1.0, 0.0, IDENTITY, constant_rhs=rhs in self.shapes.weights)
        views = {"lhs": TensorInfo(self._shape(lhs), "f32"), "rhs": TensorInfo(self._shape(rhs), "f32")}
        key = key_of(call.problem({**views, "out": call.result(views["lhs"], views["rhs"], None, None)}))
        dtype, rhs_dtype = self._quantized_input(lhs), self._quantized_input(rhs)
        if node.op_type == "DynamicQuantizeMatMul":
            dtype = "qasymm8"  # it quantizes its LHS first
        if not (dtype and rhs_dtype):
            return key | dict.fromkeys(["dtype", "rhs_dtype", "out_dtype"], self._dtype(out))
        # What follows an integer product scales it to floats, which our matmul does itself.
        out_dtype = self._quantized_output(out) or ("f16" if self._dtype(out) == "f16" else "f32")
        return key | {"dtype": dtype, "rhs_dtype": rhs_dtype, "out_dtype": out_dtype}

    def _elementwise(self, node: onnx.NodeProto, inputs: list[str]) -> Key:
        shape = self._shape(node.output[0])
        tensors = (TensorInfo(self._shape(name), "f32") for name in (node.output[0], *inputs))
        walk = Walk.of(shape, *(Placement(tensor.strides_for(shape)) for tensor in tensors))
        key = key_of(ElementwiseProblem.walking(walk, "f32"))
        dtype = self._fused_dtype(inputs, node.output[0])
        if node.op_type.startswith("QLinear"):
            dtype = QUANTIZED.get(dtype, dtype)
        elif dtype in QUANTIZED.values() and node.op_type in ("Div", "Pow"):
            dtype = self._dtype(inputs[0])  # these have no quantized form, so they run on the floats
        return key | {"dtype": dtype}

    def _fused_dtype(self, inputs: list[str], out: str) -> str:
        """A float node between DequantizeLinear and QuantizeLinear runs as a quantized one."""
        dtype = self._dtype(inputs[0])
        is_fused = dtype in FLOATS and all(map(self._quantized_input, inputs))
        return (is_fused and self._quantized_output(out)) or dtype

    def _quantized_input(self, name: str) -> str | None:
        """The quantized dtype that a tensor has, or that it had before a DequantizeLinear."""
        return self._as_quantized(self._before_dequantizing.get(name, name))

    def _quantized_output(self, name: str) -> str | None:
        users = [node for node in self._consumers[name] if node.op_type != "Shape"]
        is_requantized = users and all(node.op_type == "QuantizeLinear" for node in users)
        return self._as_quantized(users[0].output[0] if is_requantized else name)

    def _as_quantized(self, name: str) -> str | None:
        return QUANTIZED.get(self._dtype(name)) if name in self.shapes.values else None

    def _dtype(self, name: str) -> str:
        element = self.shapes.value(name).element
        return _DTYPES.get(element) or TensorProto.DataType.Name(element).lower()

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.shapes.value(name).shape
