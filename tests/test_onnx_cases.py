"""The node test cases that the onnx package generates, run through our operators."""

import importlib
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import tuner

BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Pow": "power",
    "Max": "maximum",
    "Min": "minimum",
}
NODES = (*BINARY, "Gather", "MatMul", "Gemm", "QLinearMatMul")

# Importing a node's module generates its cases. collect_testcases() would generate those of every node.
with np.errstate(all="ignore"):
    for name in NODES:
        importlib.import_module(f"{node.__name__}.{name.lower()}")
CASES = [
    c for c in node._NodeTestCases if [n.op_type for n in c.model.graph.node] in ([name] for name in NODES)
]


def kind_of(case):
    return case.model.graph.node[0].op_type


def out_of_scope(case):
    """Why our operators refuse this case, if they do."""
    kind, types = kind_of(case), {np.asarray(array).dtype.name for array in case.data_sets[0][0]}
    if kind not in BINARY:
        return None
    if len(types) > 1:
        return "mixed dtypes"
    others = {"Pow": set(), "Div": {"int32"}}.get(kind, {"uint8", "int16", "int32", "uint32"})
    return None if types <= {"float32", "float16", *others} else "another dtype"


def run(case):
    kind, inputs = kind_of(case), [np.asarray(array) for array in case.data_sets[0][0]]
    options = {a.name: onnx.helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute}
    if kind in BINARY:
        result, *rest = inputs if len(inputs) > 1 else inputs * 2  # Max and Min take any number
        for operand in rest:
            result = getattr(tuner, BINARY[kind])(result, operand)
        return result
    if kind == "Gather":
        (table, indices), axis = inputs, options.get("axis", 0)
        rows = np.moveaxis(table, axis, 0)
        result = tuner.embedding_lookup(rows.reshape(len(rows), -1), indices)
        result = result.reshape(indices.shape + rows.shape[1:])
        return np.moveaxis(result, range(indices.ndim), range(axis, axis + indices.ndim))
    if kind == "QLinearMatMul":
        lhs, rhs = (tuner.Quantized(v, s.item(), z.item()) for v, s, z in (inputs[:3], inputs[3:6]))
        return tuner.matmul(lhs, rhs, out_quant=(inputs[6].item(), inputs[7].item())).values
    addend = {"c": inputs[2], "beta": options.get("beta", 1.0)} if len(inputs) > 2 else {}
    transposes = {"adj_lhs": options.get("transA", 0), "adj_rhs": options.get("transB", 0)}
    return tuner.matmul(*inputs[:2], alpha=options.get("alpha", 1.0), **transposes, **addend)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    if out_of_scope(case):
        with pytest.raises(TypeError, match="but must be"):
            run(case)
        return
    found, [right] = run(case), case.data_sets[0][1]
    assert (found.shape, found.dtype) == (right.shape, right.dtype)
    if kind_of(case) == "QLinearMatMul":  # we round twice, as Arm Compute Library does
        assert np.abs(found.astype(int) - right).max() <= 1
    elif right.dtype.kind == "f":
        np.testing.assert_allclose(found, right, rtol=case.rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(found, right)


def test_every_node_has_cases_in_scope():
    assert Counter(kind_of(case) for case in CASES if not out_of_scope(case)).keys() == set(NODES)
