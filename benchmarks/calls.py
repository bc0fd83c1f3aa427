"""Every operator and dtype, in every way of calling it, beside PyTorch on a GPU or numpy on a CPU.

    python benchmarks/calls.py [--match REGEX] [--seed N] [--table FILE] [--json FILE]

Shapes are drawn afresh: tiny, ordinary, and large with ten times that work. Times are the host's, from the
first call of a batch until its last result is there. Every result of ours is checked. The worst come first.

    function, class   on device arrays. A function allocates its result, and a class is given `out`
    default           the class with its untuned configuration, where the tables choose another
    numpy ...         the same from numpy arrays to a numpy array, so PyTorch transfers them too

The peer computes quantized operators, and numpy its 16-bit products, through float32.
"""

import argparse
import itertools
import json
import math
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import loky
import numpy as np
import peers

import tuner
from tuner.device import describe
from tuner.grouping import grouped
from tuner.operators import dtypes
from tuner.operators.matmul.problem import OPERAND_TYPES
from tuner.operators.registry import BUILT_IN
from tuner.operators.streaming import ELEMENTWISE
from tuner.operators.streaming.elementwise import BROADCASTS
from tuner.operators.streaming.embedding import TABLE_DTYPES
from tuner.runtime.operands import values_of
from tuner.runtime.transfers import read

DTYPES = {
    "matmul": OPERAND_TYPES,
    **{name: operator.operation.dtypes for name, operator in ELEMENTWISE.items()},
    "embedding_lookup": TABLE_DTYPES,
    "matrix_add": dtypes.FLOATS,
}
SIZES = {"tiny": (8, 32), "ordinary": (400, 1000), "large": (4000, 1000)}  # typical rows and columns
BATCH_US = 1000


class Case(NamedTuple):
    name: str
    size: str
    problem: Any
    shape: str

    @property
    def label(self) -> str:
        return f"{self.name} {self.problem.dtype} {self.size}"

    @property
    def operator(self) -> tuner.Operator[Any]:
        return BUILT_IN[self.name]

    @property
    def quantizations(self) -> dict[str, Any]:
        if self.problem.dtype not in dtypes.QUANTIZED.values():
            return {}
        if self.name == "matmul":
            return self.problem.scaling._asdict()
        if self.name == "embedding_lookup":
            return dict.fromkeys(("table", "out"), tuner.Quantized(np.uint8(0), 0.5).quantization)
        return dict(zip(("out", "lhs", "rhs"), self.operator.quantizations(self.problem), strict=True))

    def operands(self, arrays: dict[str, Any]) -> tuple[list[Any], Any]:
        """The inputs and `out`, as our operators take them."""
        scales = {name: (each.scale, each.zero_point) for name, each in self.quantizations.items()}
        given = {n: tuner.Quantized(x, *scales[n]) if n in scales else x for n, x in arrays.items()}
        return [operand for name, operand in given.items() if name != "out"], given.get("out")

    @property
    def options(self) -> dict[str, Any]:
        options = {
            name: getattr(self.problem, name) for name in ("adj_rhs", "beta") if hasattr(self.problem, name)
        }
        if (out := self.quantizations.get("out")) and self.name != "embedding_lookup":
            options["out_quant"] = out.scale, out.zero_point
        return options

    def configured(self) -> dict[str, Any]:
        """The class as the tables configure it and, if that differs, as it is without them."""
        inputs, _ = self.operands({name: t.info for name, t in self.operator.tensors(self.problem).items()})
        class_name = "MatMul" if self.name == "matmul" else self.name.title().replace("_", "")
        configure = partial(getattr(tuner, class_name), *inputs, **self.options)
        chosen = configure()
        default = self.operator.default(chosen.problem, describe(tuner.queue().device))
        return {"class": chosen} | (
            {} if default == chosen.choice.config else {"default": configure(config=default)}
        )


def draw_cases(draws: random.Random) -> Iterator[Case]:
    def near(size: int) -> int:
        """Half are multiples of 8, as most of a model's sizes are."""
        return (step := draws.choice((1, 8))) * math.ceil(size * 2 ** draws.uniform(-1, 1) / step)

    for (name, kinds), (size, (rows, columns)) in itertools.product(DTYPES.items(), SIZES.items()):
        for dtype in kinds:
            fields: dict[str, Any] = {"rows": near(rows), "columns": near(columns)}
            if name == "matmul":
                fields = {
                    "m": near(rows),
                    "n": near(columns),
                    "k": near(columns),
                    "adj_rhs": draws.randrange(2),
                }
            elif name == "embedding_lookup":
                fields["lookups"] = near(rows)
            elif name != "matrix_add":
                fields["broadcast"] = draws.choice(("none", "none", *BROADCASTS))
            shape = " ".join(f"{field}={value}" for field, value in fields.items())
            yield Case(name, size, BUILT_IN[name].problem(dtype=dtype, **fields), shape)


def warm_caches(case: Case) -> None:
    """Builds in a process of its own, and loads too, since NVIDIA compiles again on loading."""
    for _ in range(2):
        case.configured()
        tuner.device.build.cache_clear()


def peer_function(case: Case, library: Any) -> Callable[..., Any]:
    """The operator as a user of numpy or PyTorch would write it. It takes two inputs, and `out`."""
    name, problem, is_torch = case.name, case.problem, library is not np

    def cast(array: Any, dtype: Any) -> Any:
        return array.to(dtype) if is_torch else array.astype(dtype)

    def squared_difference(x: Any, y: Any, out: Any = None) -> Any:
        out = library.subtract(x, y, out=out)
        return library.multiply(out, out, out=out)

    def matrix_add(dst: Any, src: Any, out: Any = None) -> Any:
        if is_torch:
            return dst.add_(src, alpha=problem.beta)
        return np.add(dst, dst.dtype.type(problem.beta) * src, out=dst)

    def embedding_lookup(table: Any, indices: Any, out: Any = None) -> Any:
        if is_torch:
            return library.index_select(table, 0, indices, out=out)
        return np.take(table, indices, axis=0, out=out, mode="wrap")

    def matmul(x: Any, y: Any, out: Any = None) -> Any:
        return library.matmul(x, y.mT if problem.adj_rhs else y, out=out)

    written = {each.__name__: each for each in (squared_difference, matrix_add, embedding_lookup, matmul)}
    renamed = {("divide", "s32"): "floor_divide"}.get((name, problem.dtype), name.replace("power", "pow"))
    plain = written.get(name) or getattr(library, renamed)

    def quantized(x: Any, y: Any, out: Any = None) -> Any:
        lhs, rhs, result = (case.quantizations[each] for each in ("lhs", "rhs", "out"))
        real = plain(*((cast(a, library.float32) - q.zero_point) * q.scale for a, q in ((x, lhs), (y, rhs))))
        limits = library.iinfo(x.dtype)
        return cast((real / result.scale + result.zero_point).round().clip(limits.min, limits.max), x.dtype)

    if case.quantizations and name != "embedding_lookup":
        return quantized
    if name == "matmul" and not is_torch and problem.dtype != "f32":
        return lambda x, y, out=None: cast(plain(cast(x, np.float32), cast(y, np.float32)), x.dtype)
    return plain


def peer_calls(case: Case, arrays: dict[str, np.ndarray], torch: Any) -> dict[str, Callable[[], Any]]:
    """By the way of ours that each stands beside."""
    function, host = peer_function(case, torch or np), [array.copy() for array in arrays.values()]
    if "indices" in arrays:
        host[1] %= case.problem.rows
    if not torch:
        calls = {
            "function": partial(function, *host[:2]),
            "class": partial(function, *host[:2], out=host[-1]),
        }
        return calls | {f"numpy {way}": call for way, call in calls.items()}
    # PyTorch has little arithmetic on uint16 and uint32, so it gets the same bits as signed integers.
    kinds = [getattr(torch, x.dtype.name.removeprefix("u" * (x.itemsize > 1))) for x in host]
    host = [torch.from_numpy(x.view(np.uint8)).view(kind) for x, kind in zip(host, kinds, strict=True)]
    device = [tensor.cuda() for tensor in host]
    return {
        "function": partial(function, *device[:2]),
        "class": partial(function, *device[:2], out=device[-1]),
        "numpy function": lambda: function(host[0].cuda(), host[1].cuda()).cpu(),
        "numpy class": lambda: host[-1].copy_(function(host[0].cuda(), host[1].cuda())),
    }


def our_calls(case: Case, arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each way has arrays of its own, so that none is checked on another's result."""
    function = partial(getattr(tuner, case.name), **case.options)
    ways = {"function": function, **case.configured()}
    ways |= {f"numpy {way}": call for way, call in ways.items()}
    for way, call in ways.items():
        if on_host := way.startswith("numpy"):
            copies = [array.copy() for array in arrays.values()]
        else:
            [copies] = peers.device_sets(tuner.queue(), list(arrays.values()), 1)
        inputs, out = case.operands(dict(zip(arrays, copies, strict=True)))
        options = {} if out is None or call is function else {"out": out}
        if case.name == "embedding_lookup" and not on_host:
            options["check"] = False  # nor does PyTorch wait for the indices
        yield way, partial(call, *inputs, **options)


def best_us(
    contenders: dict[Any, tuple[Callable[[], Any], Callable[[], Any]]], pause_s: float
) -> dict[Any, float]:
    """Each contender is a call, and a wait for its results. They take turns."""
    best = dict.fromkeys(contenders, math.inf)
    for _, (name, (call, wait)) in itertools.product(range(4), contenders.items()):
        time.sleep(pause_s)
        count, started = max(1, int(BATCH_US / best[name])), time.perf_counter()
        for _ in range(count):
            call()
        wait()
        best[name] = min(best[name], 1e6 * (time.perf_counter() - started) / count)
    return best


def measure(case: Case, torch: Any) -> Iterator[dict[str, Any]]:
    operator, queue = case.operator, tuner.queue()
    check = next(operator.checks(case.problem, np.random.default_rng(0)))
    tensors = {name: tensor.info for name, tensor in operator.tensors(case.problem).items()}
    arrays = {
        n: check.inputs[n] if n in check.inputs else np.zeros(t.shape, t.dtype) for n, t in tensors.items()
    }
    [expected] = check.expected.values()

    ours, faults = dict(our_calls(case, arrays)), {}
    for way, call in ours.items():
        result = values_of(call())
        found = result if isinstance(result, np.ndarray) else read(result)
        faults[way] = expected.mismatch(found.ravel()[expected.where])
    theirs = peer_calls(case, arrays, torch)
    contenders = {call: (call, queue.finish) for call in ours.values()}
    contenders |= {call: (call, torch.cuda.synchronize if torch else int) for call in theirs.values()}
    # OpenBLAS's idle threads spin for a while.
    times = best_us(contenders, 0.15 if case.name == "matmul" and case.size != "tiny" and not torch else 0)
    for way, call in ours.items():
        us, peer_us = times[call], times[theirs[way.replace("default", "class")]]
        yield {
            **{"case": case.label, "size": case.size, "shape": case.shape, "way": way},
            **{"us": us, "peer_us": peer_us, "ratio": peer_us / us, "fault": faults[way]},
        }


def report(rows: list[dict[str, Any]]) -> None:
    print(f"{'ratio':>7}{'us':>10}{'peer':>10}  {'case':44}{'way':16}shape")
    for row in sorted(rows, key=lambda row: row["ratio"]):
        print("{ratio:6.2f}x{us:10.1f}{peer_us:10.1f}  {case:44}{way:16}{shape}".format(**row))
    # The peer takes several passes over quantized tensors, which would flatter a common mean.
    for kind, alike in grouped(rows, lambda row: "quantized" if " q" in row["case"] else "plain").items():
        print(f"\n{kind + ': mean (worst)':24}" + "".join(f"{size:>18}" for size in SIZES))
        for way, found in sorted(grouped(alike, lambda row: row["way"]).items()):
            cells = ([row["ratio"] for row in found if row["size"] == size] for size in SIZES)
            texts = (
                f"{statistics.geometric_mean(each):.2f}x ({min(each):.2f}x)" if each else "" for each in cells
            )
            print(f"{way:24}" + "".join(f"{text:>18}" for text in texts))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--match", default="", help="only cases whose label has this pattern")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--table", help="look here before the user's and the shipped tables")
    parser.add_argument("--json", type=Path, help="save every figure here")
    options = parser.parse_args()
    if options.table:
        os.environ["TUNER_TABLES"] = options.table

    device = describe(tuner.queue().device)
    print(f"{device.identity}, seed {options.seed}", flush=True)
    cases = [case for case in draw_cases(random.Random(options.seed)) if re.search(options.match, case.label)]
    random.shuffle(cases)
    with loky.ProcessPoolExecutor(min(16, os.cpu_count() or 1)) as builders:
        warming = builders.map(warm_caches, cases)
        torch = None if device.is_cpu else peers.cuda_torch()
        list(warming)
    rows: list[dict[str, Any]] = []
    with np.errstate(all="ignore"), suppress(KeyboardInterrupt):  # which still reports what there is
        for case in cases:
            rows += measure(case, torch)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1), encoding="utf-8")
    report(rows)
    faults = ["WRONG {case}, {way}, {shape}: {fault}".format(**row) for row in rows if row["fault"]]
    done = len({row["case"] for row in rows})
    print(
        *faults,
        f"{len(rows) - len(faults)} of {len(rows)} results are right, in {done} of {len(cases)} cases",
        sep="\n",
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
