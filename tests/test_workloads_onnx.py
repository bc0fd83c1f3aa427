import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from tuner.workloads import read_workload

QUANTIZATION = {"s": np.float32(0.5), "u": np.uint8(3), "z": np.int8(0)}


@pytest.fixture
def read(tmp_path):
    def read_graph(text, dims={}, opset=17, **weights):  # noqa: B006
        model = parser.parse_model(
            f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> g {text}'
        )
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items())
        path = tmp_path / "model.onnx"
        onnx.save(model, path, save_as_external_data=True, location="weights.bin")
        (tmp_path / "weights.bin").unlink(missing_ok=True)  # reading must not need them
        tasks, skipped = read_workload(path, dims=dims)
        return [(task.spelling, task.count) for task in tasks], [reason for _, reason in skipped]

    return read_graph


ATTENTION = """(int64[batch, seq] ids) => (float[] out) {
    x = Gather(table, ids)
    q = MatMul(x, w)
    k = MatMul(x, w)
    shape = Shape(q)
    lead = Slice(shape, zero, two)
    known = Equal(heads, any)
    tail = Where(known, two, heads)
    split = Concat<axis = 0>(lead, tail)
    q4 = Reshape(q, split)
    k4 = Reshape(k, split)
    qt = Transpose<perm = [0, 2, 1, 3]>(q4)
    kt = Transpose<perm = [0, 2, 3, 1]>(k4)
    scores = MatMul(qt, kt)
    scaled = Div(scores, root)
    out = Softmax(scaled)
}"""
ATTENTION_WEIGHTS = {
    "table": np.zeros((100, 32), np.float32),
    "w": np.zeros((32, 48), np.float32),
    "root": np.float32(4),
    **{"zero": [0], "two": [2], "any": [-1], "heads": [3, 16]},
}


def test_shapes_that_the_graph_computes_are_followed(read):
    assert read(ATTENTION, {"batch": 2, "seq": 7}, **ATTENTION_WEIGHTS) == (
        [
            ("operator=embedding_lookup,rows=100,columns=32,lookups=14,dtype=f32", 1),
            ("m=14,n=48,k=32,dtype=f32,constant_rhs=1", 2),
            ("m=7,n=7,k=16,batch=6,dtype=f32", 1),
            ("operator=divide,columns=294,dtype=f32,broadcast=scalar", 1),
        ],
        ["there is no operator for Softmax"],
    )


def test_unbound_sizes_are_named(read):
    with pytest.raises(ValueError, match=r"model\.onnx: .* with --dim seq=SIZE$"):
        read(ATTENTION, {"batch": 2}, **ATTENTION_WEIGHTS)


def test_weights_need_not_be_initializers(read):
    graph = """(float16[5, 64] x) => (float16[] out) {
        w = ConstantOfShape<value = float16[1] {0}>(sizes)
        y = Gemm<transB = 1>(x, w)
        out = Add(y, bias)
    }"""
    assert read(graph, sizes=[40, 64], bias=np.zeros(40, np.float16))[0] == [
        ("m=5,n=40,k=64,dtype=f16,adj_rhs=1,constant_rhs=1", 1),
        ("operator=add,columns=40,rows=5,dtype=f16,broadcast=row", 1),
    ]


@pytest.mark.parametrize(
    ("nodes", "types"),
    [
        ("out = QLinearMatMul(x, s, u, w, s, z, s, u)", "dtype=qasymm8,rhs_dtype=qasymm8_signed"),
        ("out = com.microsoft.QGemm(x, s, u, w, s, z, , s, u)", "dtype=qasymm8,rhs_dtype=qasymm8_signed"),
        ("out = MatMulInteger(x, w, u, z)", "dtype=qasymm8,rhs_dtype=qasymm8_signed,out_dtype=f32"),
        (
            "a = DequantizeLinear(x, s, u) b = DequantizeLinear<axis = 1>(w, s, z)"
            " y = MatMul(a, b) out = QuantizeLinear(y, s, z)",
            "dtype=qasymm8,rhs_dtype=qasymm8_signed,out_dtype=qasymm8_signed",
        ),
        ("a = Cast<to = 1>(x) b = DequantizeLinear(w, s, z) out = MatMul(a, b)", "dtype=f32"),
    ],
)
def test_quantized_products(read, nodes, types):
    graph = f"(uint8[5, 64] x) => (float[] unused) {{ {nodes} }}"
    found, _ = read(graph, opset=11, w=np.zeros((64, 40), np.int8), **QUANTIZATION)
    assert found == [(f"m=5,n=40,k=64,{types},constant_rhs=1", 1)]


def test_nodes_that_onnx_runtime_fused_are_read_or_passed_through(read):
    graph = """(int32[2, 5] ids) => (float[] out) {
        x, mask = com.microsoft.EmbedLayerNormalization(ids, , table, table, , g, g)
        y = LayerNormalization(x, g)
        normal, mean, spread, sum = com.microsoft.SkipLayerNormalization(y, x, g)
        q = com.microsoft.DynamicQuantizeMatMul(sum, w, s)
        narrow = com.microsoft.MatMulNBits<K = 64, N = 40>(normal, w, s)
        scores = com.microsoft.FusedMatMul<transB = 1>(q, narrow)
        out = MatMul(scores, q)
    }"""
    weights = {"table": np.zeros((9, 64), np.float32), "g": np.zeros(64, np.float32)}
    found, reasons = read(graph, opset=11, w=np.zeros((64, 40), np.int8), **weights, **QUANTIZATION)
    assert [spelling for spelling, _ in found] == [
        "operator=embedding_lookup,rows=9,columns=64,lookups=10,dtype=f32",
        "m=10,n=40,k=64,dtype=qasymm8,rhs_dtype=qasymm8_signed,out_dtype=f32,constant_rhs=1",
        "m=5,n=5,k=40,batch=2,dtype=f32,adj_rhs=1",
        "m=5,n=40,k=5,batch=2,dtype=f32",
    ]
    assert reasons[-1] == "there is no operator for MatMulNBits"


def test_the_branch_that_an_input_chooses_is_read(read):
    graph = """(float[3, 8] x, bool[1] cached) => (float[] out) {
        y = If<then_branch = a() => (float[] y) { y = MatMul(x, w) },
               else_branch = b() => (float[] y) { y = Transpose(x) }>(cached)
        out = If<then_branch = c() => (float[] t) { t = Add(y, y) },
                 else_branch = d() => (float[] t) { t = MatMul(y, x) }>(cached)
    }"""
    w = np.zeros((8, 5), np.float32)
    assert read(graph, {"cached": 1}, w=w) == (
        [("m=3,n=5,k=8,dtype=f32,constant_rhs=1", 1), ("operator=add,columns=15,dtype=f32", 1)],
        [],
    )
    assert read(graph, {"cached": 0}, w=w) == ([("m=8,n=8,k=3,dtype=f32", 1)], [])
    with pytest.raises(ValueError, match=r"--dim cached=0\|1"):
        read(graph, w=w)


def test_a_graph_with_a_cycle_ends(read):
    _, reasons = read(
        "(float[4, 4] x) => (float[] out) { a = Identity(b) b = Identity(a) out = MatMul(a, x) }"
    )
    assert reasons == ["MatMul: sizes cannot be inferred past the tensor b"]


def test_elementwise_nodes_are_quantized_only_where_the_model_says_so(read):
    graph = """(uint8[8] x) => (uint8[] out) {
        plain = Add(x, x)
        own = com.microsoft.QLinearAdd(plain, s, u, x, s, u, s, u)
        real = DequantizeLinear(own, s, u)
        product = Mul(real, real)
        out = QuantizeLinear(product, s, u)
    }"""
    assert [spelling for spelling, _ in read(graph, **QUANTIZATION)[0]] == [
        "operator=add,columns=8,dtype=u8",
        "operator=add,columns=8,dtype=qasymm8",
        "operator=multiply,columns=8,dtype=qasymm8",
    ]


def test_what_cannot_be_tuned_has_its_reason(read):
    graph = """(double[4, 4] d, float[4, 4] x) => (float[] out) {
        wide = MatMul(d, d)
        strange = com.microsoft.Unheard(x)
        later = Relu(strange)
        out = MatMul(later, x)
    }"""
    found, reasons = read(graph)
    assert not found
    assert reasons[0].startswith("dtype is 'double'")
    assert reasons[-1] == "MatMul: sizes cannot be inferred past the Unheard node"


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    whole = helper.make_model(helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [], []))
    for content in (whole.SerializeToString()[:-9], b"", b"m,n,k\n1,2,3\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an ONNX model"):
            read_workload(path)
