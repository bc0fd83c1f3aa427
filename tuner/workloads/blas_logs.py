"""What BLAS libraries log of their calls: PyTorch TunableOp files, and rocBLAS and hipBLASLt bench lines.

They are all column-major. On the same bytes, C = A B is the row-major product C' = B' A', so the
operands change places.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from tuner.workloads.rows import MAX_PROBLEMS, Row, Skipped

Fields = dict[str, object]

_BENCH = re.compile(r"(rocblas|hipblaslt)-bench(?:\.exe)?\s+(?=-)")
_FLAG = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:[=\s]+(?!--?[A-Za-z])([^\s\"]+))?")
_SAME_FLAG = {
    "function": "f",
    "precision": "r",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposeA": "transA",
    "transposeB": "transB",
    "batch_count": "batch",
}
_GEMM = re.compile(r"matmul|gemm(_strided_batched|_batched)?(_ex)?(_64)?")

_TUNABLE = re.compile(r"^[^\w\n]*(Validator\W+[A-Z_]+_VERSION|[A-Za-z]+TunableOp_)", re.MULTILINE)
_TUNABLE_ROW = re.compile(r"^(?!\W*(Validator\b|$))")
_TUNABLE_CALL = re.compile(r"\W*([A-Za-z]+)TunableOp_(.+?)_[NTC]{2}\W+(\w+)")
_TUNABLE_SIZES = re.compile(r"([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld(?:_\d+){3})?")
_TUNABLE_KINDS = ("Gemm", "GemmAndBias", "GemmStridedBatched")

_DTYPES = {
    **dict.fromkeys(["f32_r", "s", "float", "tf32"], "f32"),
    **dict.fromkeys(["f16_r", "h", "Half"], "f16"),
    **dict.fromkeys(["bf16_r", "BFloat16"], "bf16"),
    "i8_r": "qasymm8_signed",
}


def read_log(text: str, source: str) -> Iterator[Row | Skipped] | None:
    """The calls in a file with this text, if it is such a log."""
    if "-bench" in text and _BENCH.search(text):
        return _read_calls(text, source, _BENCH, _bench_call)
    if ("TunableOp_" in text or "Validator" in text) and _TUNABLE.search(text):
        return _read_calls(text, source, _TUNABLE_ROW, _tunable_call)
    return None


def _read_calls(
    text: str, source: str, start: re.Pattern[str], parse: Callable[[str], Fields]
) -> Iterator[Row | Skipped]:
    """A call is the rest of a line from `start`. A log repeats a few very often, so each is parsed once."""
    first_lines: dict[str, int] = {}
    counts = Counter[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if found := start.search(line):
            first_lines.setdefault(call := line[found.start() :], number)
            counts[call] += 1
            if len(counts) > MAX_PROBLEMS:
                raise ValueError(f"{source}: a log may have at most {MAX_PROBLEMS:,} different calls")
    for call, count in counts.items():
        place = f"{source}:{first_lines[call]}"
        try:
            yield Row(place, {**parse(call), "count": count})
        except ValueError as error:
            yield Skipped(place, f"{error} ({count} such lines)" if count > 1 else str(error))


def _bench_call(line: str) -> Fields:
    library, _, arguments = line.partition("-bench")
    flags = {_SAME_FLAG.get(name, name): value for name, value in _FLAG.findall(arguments)}
    function = flags.get("f", "matmul" if library == "hipblaslt" else "a call without -f")
    if not _GEMM.fullmatch(function) or "grouped_gemm" in flags:
        raise ValueError(f"{'a grouped GEMM' if 'grouped_gemm' in flags else function} is not a plain GEMM")
    if missing := [name for name in "mnk" if not flags.get(name)]:
        raise ValueError(f"-{missing[0]} is missing")

    precision = flags.get("r", "f16_r" if library == "hipblaslt" else "f32_r")
    a, b = flags.get("a_type", precision), flags.get("b_type", precision)
    result = flags.get("d_type", flags.get("c_type", a))
    fields = _row_major(flags, _dtype(b))
    if a != b:
        fields["rhs_dtype"] = _dtype(a)
    if result != b:
        fields["out_dtype"] = "f32" if result == "i32_r" else _dtype(result)  # sums are stored in 32 bits
    if flags.get("batch", "1") != "1":
        if flags.get("stride_b") == "0":
            fields["broadcast"] = "lhs"
        elif flags.get("stride_a") == "0":
            fields["broadcast"] = "rhs"
    return fields


def _tunable_call(line: str) -> Fields:
    if not (call := _TUNABLE_CALL.match(line)):
        raise ValueError("it is not a TunableOp row")
    kind, dtype, signature = call.groups()
    if kind not in _TUNABLE_KINDS:
        raise ValueError(f"{kind}TunableOp is not a plain GEMM")
    if not (sizes := _TUNABLE_SIZES.fullmatch(signature)):
        raise ValueError(f"{signature!r} must be transposes and sizes, as tn_50272_1024_768 is")
    names = ("transA", "transB", "m", "n", "k", "batch")
    return _row_major(dict(zip(names, sizes.groups("1"), strict=True)), _dtype(dtype))


def _row_major(call: Mapping[str, str], dtype: str) -> Fields:
    return {
        "dtype": dtype,
        "batch": call.get("batch", 1),
        "m": call["n"],
        "n": call["m"],
        "k": call["k"],
        "adj_lhs": _is_transposed(call, "transB"),
        "adj_rhs": _is_transposed(call, "transA"),
    }


def _is_transposed(call: Mapping[str, str], name: str) -> bool:
    letter = call.get(name, "N").upper()
    if letter not in ("N", "T", "C"):
        raise ValueError(f"{name} is {letter!r}, but must be N, T or C")
    return letter != "N"


def _dtype(name: str) -> str:
    if name not in _DTYPES:
        raise ValueError(f"matmul does not take the type {name}")
    return _DTYPES[name]
