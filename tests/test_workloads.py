import pytest

from tuner.operators import key_of
from tuner.operators.dtypes import NAMES
from tuner.operators.matmul import MATMUL
from tuner.operators.registry import BUILT_IN
from tuner.workloads import Task, blas_logs, read_workload, sample, workload

CLEAN = "name,m,n,k,adj_rhs,count\nup,384,3072,768,1,12\ndown,384,768,3072,0,1\n"
CLEAN_READS_AS = [("m=384,n=3072,k=768,dtype=f32,adj_rhs=1", 12), ("m=384,n=768,k=3072,dtype=f32", 1)]


def problems(source, **options):
    return [(task.spelling, task.count) for task in read_workload(source, **options).tasks]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "\ufeff" + CLEAN,
        "Shapes of BERT, base\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN + "Total,768,3840,3840,1,13\n",
        CLEAN.replace("384", "3.84E+02").replace(",12", ",1.2e1"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# m, n and k\n" + CLEAN + "# the end\n",
        CLEAN.replace("name,m,n,k,adj_rhs,count", " Name,M, N ,K,Adj RHS,COUNT"),
        CLEAN.replace(",1,12", ",TRUE,12.0").replace(",0,1", ",False,").replace("384", "384.0"),
        ',m,n,k,adj_rhs,count,notes\n0,384,3072,768,1,12,"two\nlines"\n1,384,768,3072,0,1,\n',
        "m,n,k,adj_rhs,count\n384,3072,768,1,5\nk,n,m\n3072,768,384\nm,n,k,count,adj_rhs\n384,3072,768,7,1",
    ],
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(saved, text):
    assert problems(saved(text)) == CLEAN_READS_AS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("m,n,k\n1,2,3\n\n4,x,6\n", r"shapes.csv:4: n is 'x', but must be a whole number"),
        ("m,n,k\n1.024,2,3\n", r":2: m is '1.024'"),
        ("m,n,k\n1.23E+04,2,3\n", "may have been rounded"),
        ("m,n,k\n1,024,2,3\n", ":2: it has more values than the header"),
        ("m,n,k\n1,2\n", ":2: k is missing"),
        ("m,n,k\n-1,2,3\n", ":2: m is -1"),
        ("m,n,k,transA\n1,2,3,1\n", "there is no field 'transA'"),
        ("m,n,k,M\n1,2,3,4\n", "two columns named 'm'"),
        ("m,n,k,count\n1,2,3,-4\n", "count is -4"),
        ("m,n,k,dtype\n1,2,3,f64\n", "dtype is 'f64'"),
        (f"m,n,k\n{2**41},1,1\n", "a size may be at most"),
        ("1,2,3\n", ":1: it has 3 values"),
        ("1,2\n1,2,3,4\n", ":1: it has 2 values"),
        ("1,2,3,4\n1,x,y,4\n", ":2: n is 'x'"),
        ("images,tokens,width,depth\n1,2,3,4\n", ":1: a header must name fields"),
        ("m,n,k\n-,-,-\n", ":2: m is '-'"),
        ("m,n,k\n" + "".join(f"{m},1,1\n" for m in range(201_000)), "at most 200,000 different rows"),
        ("hello\n", "it has no header"),
        (" \n", "empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("m,n,k\n" + "9" * 200_000, ":2: this is not CSV"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_csv_names_its_line_and_cause(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_workload(saved(content))


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(workload, "MAX_TEXT_BYTES", len(CLEAN) - 1)
    with pytest.raises(ValueError, match="may have at most"):
        read_workload(saved(CLEAN))


def test_operators_share_a_csv_and_what_cannot_be_tuned_is_listed(saved):
    path = saved("operator,m,n,k,rows,columns\n,1,2,3,,\nadd,,,,4,5\nsoftmax,,,,4,5\nmatmul,0,2,3,,\n")
    assert problems(path) == [("m=1,n=2,k=3,dtype=f32", 1), ("operator=add,columns=20,dtype=f32", 1)]
    unknown, empty = read_workload(path).skipped
    assert (unknown.place, empty.place) == (f"{path}:4", f"{path}:5")
    assert "--operators" in unknown.reason and "empty" in empty.reason


def test_dtypes_apply_only_where_a_row_names_none():
    assert problems(
        ["m=1,n=2,k=3", "m=1,n=2,k=3,dtype=F16", "m=4,n=5,k=6,dtype=bf16"], dtypes=["f32", "f16"]
    ) == [
        ("m=1,n=2,k=3,dtype=f32", 1),
        ("m=1,n=2,k=3,dtype=f16", 2),
        ("m=4,n=5,k=6,dtype=bf16", 1),
    ]


def test_a_range_has_its_ends_and_both_round_and_odd_sizes():
    assert [task.problem.m for task in read_workload("m=5..50,n=8,k=8").tasks] == [
        5,
        7,
        8,
        13,
        16,
        25,
        32,
        49,
        50,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m=9..1,n=1,k=1", "a range must go upwards"),
        ("m=1,n=2,k", "must be a field and its value"),
        ("m=1,m=2,n=1,k=1", "m is given twice"),
        ("m=1..9999,n=1..9999,k=1..9999,batch=1..9999", "ranges make"),
        ("missing.csv", "there is no such file"),
        (".", "cannot be read"),
    ],
)
def test_a_bad_argument_names_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read_workload(text)


def test_python_values_are_workloads(saved):
    fields = {"m": 384, "n": 768, "k": 3072}
    problem = MATMUL.problem(**fields)
    sources = [saved(CLEAN), [fields, (MATMUL, fields)], (MATMUL, problem), Task(MATMUL, problem, 10)]
    assert problems(sources) == [CLEAN_READS_AS[0], (CLEAN_READS_AS[1][0], 14)]
    with pytest.raises(TypeError, match="holds 384"):
        read_workload([(384, 768, 3072)])


@pytest.mark.parametrize("above", ["", "M,N,K,B\n", "Our shapes\n"])
def test_acl_lists_are_row_major_with_the_batch_last(saved, above):
    assert problems(saved(above + "10,20,30,1\n10,20,30,4\n")) == [
        ("m=10,n=20,k=30,dtype=f32", 1),
        ("m=10,n=20,k=30,batch=4,dtype=f32", 1),
    ]


def test_a_list_with_deepbenchs_columns_is_column_major(saved):
    assert problems(saved("set,M,N,K,A_T,b_t\ntraining,10,20,30,1,0\ntraining,10,20,30,0,1\n")) == [
        ("m=20,n=10,k=30,dtype=f32,adj_rhs=1", 1),
        ("m=20,n=10,k=30,dtype=f32,adj_lhs=1", 1),
    ]


def test_tunableop_rows_are_column_major(saved):
    path = saved(
        "Validator,PT_VERSION,2.5.0\n"
        "GemmTunableOp_Half_TN,tn_500_40_96,Default,0.1\n"
        "GemmAndBiasTunableOp_Half_TN,tn_500_40_96_ld_96_96_500\n"
        "GemmStridedBatchedTunableOp_BFloat16_NT,nt_7_8_9_B_12_ld_7_8_7,Default,inf\n"
        "GemmTunableOp_double_NN,nn_1_2_3\n"
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,tn_1_2_3\n"
        "GemmTunableOp_float_NN,nn_1_2\n"
    )
    assert problems(path) == [
        ("m=40,n=500,k=96,dtype=f16,adj_rhs=1", 2),
        ("m=8,n=7,k=9,batch=12,dtype=bf16,adj_lhs=1", 1),
    ]
    assert [place[-2:] for place, _ in read_workload(path).skipped] == [":5", ":6", ":7"]


def test_bench_logs_are_column_major_and_repeats_are_counts(saved):
    gemm = "./rocblas-bench -f gemm -r f32_r --transposeA T --transposeB N -m 30 -n 20 -k 10 --alpha -1\n"
    strided = "rocblas-bench -f gemm_strided_batched_ex -m 30 -n 20 -k 10 --a_type f16_r --b_type f16_r"
    path = saved(
        f"step 1 of 2\n{gemm}{gemm}"
        f"[rank 0] {strided} --stride_a 300 --stride_b 0 --batch 4\n"
        f"{strided} --stride_a 0 --stride_b 200 --batch_count 4\n"
        "hipblaslt-bench -m 3 -n 2 -k 1 --stride_a 0 --stride_b 0 --transB T --batch_count 1 --new -1 -x\n"
        "rocblas-bench -f axpy -r f32_r -n 100\n"
        "rocblas-bench -f gemm -r f64_r -m 1 -n 1 -k 1\n"
        "rocblas-bench -f gemm -r f32_r -m 1 -n"
    )
    assert problems(path) == [
        ("m=20,n=30,k=10,dtype=f32,adj_rhs=1", 2),
        ("m=20,n=30,k=10,batch=4,dtype=f16,broadcast=lhs", 1),
        ("m=80,n=30,k=10,dtype=f16", 1),
        ("m=2,n=3,k=1,dtype=f16,adj_lhs=1", 1),
    ]
    assert [(place[-2:], reason) for place, reason in read_workload(path).skipped] == [
        (":7", "axpy is not a plain GEMM"),
        (":8", "matmul does not take the type f64_r"),
        (":9", "-n is missing"),
    ]


def test_a_logs_limit_counts_different_calls_whatever_comes_before_them(saved, monkeypatch):
    monkeypatch.setattr(blas_logs, "MAX_PROBLEMS", 2)
    line = "{} rocblas-bench -f gemm -m {} -n 2 -k 3\n"
    log = "".join(line.format(second, 1) for second in range(9))
    assert problems(saved(log)) == [("m=2,n=1,k=3,dtype=f32", 9)]
    with pytest.raises(ValueError, match="at most 2 different calls"):
        read_workload(saved(log + line.format(9, 2) + line.format(9, 3)))


def test_sampling_spreads_out_and_keeps_every_kind_and_the_total_work():
    tasks = read_workload(
        [*({"m": m, "n": 64, "k": 64} for m in range(1, 3001)), "m=2,n=2,k=2,dtype=f16"]
    ).tasks
    chosen = sample(tasks, 30)
    sizes = [task.problem.m for task in chosen if task.problem.dtype == "f32"]
    assert (len(chosen), len(sizes)) == (30, 29)
    assert all(any(size / 2 < m < size * 2 for size in sizes) for m in range(1, 3001))
    work = [sum(t.count * t.operator.work(t.problem).operations for t in each) for each in (chosen, tasks)]
    assert work[0] == pytest.approx(work[1], rel=0.01)
    assert sample(tasks[:30], 30) == tasks[:30]


def test_general_has_every_operator_in_each_of_its_dtypes():
    tasks, skipped = read_workload("general")
    found = {(task.operator.name, task.problem.dtype) for task in tasks}
    for name, operator in BUILT_IN.items():
        key = next(key_of(task.problem) for task in tasks if task.operator is operator)
        sizes = {field: value for field, value in key.items() if "dtype" not in field}
        for dtype in NAMES:
            if (name, dtype) not in found:
                with pytest.raises(ValueError, match="dtype"):
                    operator.problem(**sizes, dtype=dtype)
    assert not skipped
    assert {task.problem.dtype for task in read_workload("general", dtypes=["f16"]).tasks} == {"f16"}
    assert all(problems(task.spelling) == [(task.spelling, 1)] for task in tasks)
