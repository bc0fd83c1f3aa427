"""Memory bandwidth of the elementwise operators, matrix addition and embedding lookup.

They run beside PyTorch on an NVIDIA GPU, and beside numpy on a CPU. The worst case is printed first.

    python benchmarks/bandwidth.py [--match TEXT] [--sweep] [--json FILE]
"""

import argparse
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import loky
import numpy as np
import pyopencl as cl
from peers import Contender, OpenCLClock, cuda_batch_us, cuda_torch, host_batch_us, race, to_torch
from pyopencl.array import Array

import tuner
from tuner.device import Device, Program, build, describe, select_device
from tuner.operators import Expected, dtypes, key_of
from tuner.operators.checks import random_array
from tuner.operators.registry import BUILT_IN
from tuner.operators.streaming import ELEMENTWISE

PERIOD = 1_000_003  # operands repeat after this many elements, so that the host holds only that many
WINDOW = 20_000  # elements compared at the start, the middle and the end of each result


class Case(NamedTuple):
    operator: tuner.Operator[Any]
    problem: Any

    @property
    def label(self) -> str:
        problem = self.problem
        broadcast = getattr(problem, "broadcast", "none")
        form = "" if broadcast == "none" else f" {broadcast}"
        return f"{self.operator.name} {problem.dtype}{form}{f' x{problem.columns}' * (problem.rows > 1)}"

    @property
    def target(self) -> float:
        """As a share of the copy bandwidth."""
        return 0.9 if getattr(self.problem, "broadcast", "none") == "none" else 0.85


def cases(nbytes: int) -> Iterator[Case]:
    """Each has a result of about `nbytes`."""

    def case(name: str, dtype: str, columns: int = 4096, **fields: Any) -> Case:
        rows = nbytes // dtypes.to_numpy(dtype).itemsize // columns
        if name == "embedding_lookup":
            fields["lookups"] = rows
        return Case(BUILT_IN[name], BUILT_IN[name].problem(dtype=dtype, rows=rows, columns=columns, **fields))

    for name, operator in ELEMENTWISE.items():
        yield from (case(name, dtype) for dtype in operator.operation.dtypes if dtype != "u32")
    yield from (case("matrix_add", dtype) for dtype in dtypes.FLOATS)
    for dtype, columns in itertools.product(("f32", "f16", "u8"), (64, 768, 4096, 301)):
        yield case("embedding_lookup", dtype, columns)
    forms = [("scalar", 4096), *itertools.product(("row", "column"), (4096, 4097, 197, 3))]
    kinds = [("add", "f32"), ("divide", "f16"), ("maximum", "u8"), ("multiply", "qasymm8")]
    for (name, dtype), (broadcast, columns) in itertools.product(kinds, forms):
        yield case(name, dtype, columns, broadcast=broadcast)
    for dtype, broadcast in itertools.product(("f32", "f16"), ("row", "scalar")):
        yield case("power", dtype, broadcast=broadcast)


def configs(case: Case, device: Device, sweep: bool) -> list[tuner.Config]:
    """The one that a call would get, then those to try instead."""
    chosen = tuner.choose(case.operator, **key_of(case.problem)).config
    others = [
        config
        for config in (case.operator.candidates(case.problem, device) if sweep else ())
        if chosen.family == config.family == "walk"
        if chosen.vector_words // 2 <= config.vector_words and config.group_size >= 128 and config != chosen
        if config.vectors_per_item <= 4 and config.vector_words * config.vectors_per_item >= 4
    ]
    return [chosen, *others]


def warm_cache(program: Program) -> None:
    queue = tuner.queue()
    built = build(queue.context, queue.device, program)
    if not describe(queue.device).is_cpu:  # NVIDIA compiles again on loading
        cl.Program(queue.context, [queue.device], built.binaries).build()


@cache
def pattern(dtype: str, name: str, positive: bool) -> np.ndarray:
    values = random_array((PERIOD,), dtype, np.random.default_rng(list(name.encode())))
    return (np.abs(values.astype(np.float32)) + 0.25).astype(values.dtype) if positive else values


class Rig:
    """Three buffers that every case uses in turn."""

    def __init__(self, nbytes: int) -> None:
        self.clock = OpenCLClock(select_device())
        self.queue, self.nbytes = self.clock.queue, nbytes
        self.buffers = [cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, nbytes) for _ in range(3)]
        self.torch = None if self.clock.is_cpu else cuda_torch()

    def race(self, contenders: dict[str, Contender], rounds: int = 3) -> dict[str, float]:
        return race(contenders, is_cpu=self.clock.is_cpu, rounds=rounds)

    def copy_bandwidth(self) -> float:
        """GB/s read and written, by the better of the driver's copy and the peer's."""
        source, target = (self.peer_array(pattern("u8", name, False), (self.nbytes,)) for name in "ab")
        self.array(0, pattern("u8", "a", False), (self.nbytes,))
        driver = Contender(lambda: cl.enqueue_copy(self.queue, self.buffers[1], self.buffers[0]), self.clock)
        peer = self.peer(lambda: target.__setitem__(..., source))
        return 2e-3 * self.nbytes / min(self.race({"driver": driver, **peer}, rounds=7).values())

    def array(self, slot: int, values: np.ndarray, shape: tuple[int, ...]) -> Array:
        """A device array that repeats `values`."""
        buffer, nbytes = self.buffers[slot], math.prod(shape) * values.itemsize
        cl.enqueue_copy(self.queue, buffer, values.view(np.uint8)[:nbytes])
        done = values.nbytes
        while done < nbytes:
            cl.enqueue_copy(self.queue, buffer, buffer, byte_count=min(done, nbytes - done), dst_offset=done)
            done *= 2
        return Array(self.queue, shape, values.dtype, data=buffer)

    def peer_array(self, values: np.ndarray, shape: tuple[int, ...]) -> Any:
        if not self.torch:
            return np.resize(values, shape)
        count = math.prod(shape)
        return to_torch(values).repeat(-(-count // values.size))[:count].view(shape)

    def peer(self, call: Callable[[], Any] | None) -> dict[str, Contender]:
        if call is None or not (self.torch or self.clock.is_cpu):
            return {}
        return {"peer": Contender(call, cuda_batch_us if self.torch else host_batch_us)}


def peer_call(rig: Rig, case: Case, data: dict[str, np.ndarray]) -> Callable[[], Any] | None:
    """The same operation by the peer, if that has it as one operation."""
    name, problem = case.operator.name, case.problem
    if (
        name == "squared_difference"
        or problem.dtype.startswith("q")
        or (name, problem.dtype) == ("divide", "s32")
    ):
        return None
    tensors = case.operator.tensors(problem)
    arrays = [rig.peer_array(data.get(n, next(iter(data.values()))), t.shape) for n, t in tensors.items()]
    if name == "matrix_add":
        dst, src = arrays
        if rig.torch:
            return lambda: dst.add_(src, alpha=problem.beta)
        return lambda: np.add(dst, dst.dtype.type(problem.beta) * src, out=dst)
    lhs, rhs, out = arrays
    if name != "embedding_lookup":
        function = getattr(rig.torch, name.replace("power", "pow")) if rig.torch else getattr(np, name)
        return lambda: function(lhs, rhs, out=out)
    if rig.torch:
        return lambda: rig.torch.index_select(lhs, 0, rhs, out=out)
    return lambda: np.take(lhs, rhs, axis=0, out=out, mode="wrap")


def mismatch(rig: Rig, case: Case, data: dict[str, np.ndarray], result: Array) -> str | None:
    operator, problem = case
    starts = 0, result.size // 2, result.size - WINDOW
    found = np.empty((len(starts), WINDOW), result.dtype)
    for start, window in zip(starts, found, strict=True):
        cl.enqueue_copy(rig.queue, window.view(np.uint8), result.data, src_offset=start * found.itemsize)
    where = np.add.outer(starts, np.arange(WINDOW)).ravel()
    row, column = np.divmod(where, problem.columns)
    if "indices" in data:
        source = data["indices"][row].astype(np.int64) * problem.columns + column
        return Expected(where, data["table"][source % PERIOD]).mismatch(found.ravel())
    inputs = {}
    for name, values in data.items():
        rows, columns = operator.tensors(problem)[name].shape
        inputs[name] = values[(row % rows * columns + column % columns) % PERIOD]
    [(name, right)] = operator.reference(problem, inputs).items()
    return Expected(where, right, operator.bound(problem, name, right)).mismatch(found.ravel())


def measure(rig: Rig, case: Case, tried: list[tuner.Config], copy_bandwidth: float) -> dict[str, Any]:
    operator, problem = case
    tensors = operator.tensors(problem)
    positive = operator.name == "power"
    data = {
        n: pattern(problem.dtype, n, positive and n == "lhs") for n, t in tensors.items() if t.role != "out"
    }
    if "indices" in data:  # each row once, so that none comes from the cache
        data["indices"] = np.random.default_rng(0).permutation(problem.rows).astype(np.int32)
    stale = pattern(problem.dtype, "stale", False)
    contenders, faults = rig.peer(peer_call(rig, case, data)), []
    for config in tried:
        arrays = [rig.array(slot, data.get(n, stale), t.shape) for slot, (n, t) in enumerate(tensors.items())]
        configured = tuner.configure(operator, queue=rig.queue, config=config, **key_of(problem))
        if fault := mismatch(rig, case, data, configured(*arrays)):
            faults.append(f"{config}: {fault}")
        contenders[str(config)] = Contender(lambda run=configured, on=arrays: run(*on), rig.clock)
    nbytes = operator.work(problem).nbytes
    speeds = {name: 1e-3 * nbytes / us for name, us in rig.race(contenders).items()}
    peer, ours = speeds.pop("peer", None), speeds[str(tried[0])]
    return {
        "case": case.label,
        "config": str(tried[0]),
        "gb_per_s": ours,
        "share_of_copy": ours / copy_bandwidth,
        "target": case.target,
        "peer_gb_per_s": peer,
        "all_gb_per_s": speeds,
        "faults": faults,
    }


def line_of(row: dict[str, Any]) -> str:
    ours, peer, speeds = row["gb_per_s"], row["peer_gb_per_s"], row["all_gb_per_s"]
    line = f"{row['case']:36}{ours:7.0f}{row['share_of_copy']:6.0%}"
    line += f"{peer:7.0f}{ours / peer:6.2f}x" if peer else " " * 14
    if len(speeds) > 1:
        best = max(speeds, key=speeds.get)
        line += f"{speeds[best]:7.0f} {'/'.join(part.partition('=')[2] for part in best.split()[1:])}"
    return line + (" MISS" if row["share_of_copy"] < row["target"] else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only cases whose label has this text")
    parser.add_argument("--sweep", action="store_true", help="also time other configurations")
    parser.add_argument("--json", type=Path, help="save every figure here")
    options = parser.parse_args()

    device = describe(select_device())
    print(f"device: {device.identity}", flush=True)
    if cuda_torch() and device.is_cpu:
        sys.exit("PyTorch sees a GPU, but the OpenCL device is a CPU")
    nbytes = min(1 << (25 if device.is_cpu else 29), device.max_buffer_bytes)
    plans = {
        case: configs(case, device, options.sweep) for case in cases(nbytes) if options.match in case.label
    }
    programs = {
        program
        for (operator, problem), tried in plans.items()
        for config in tried
        for program in operator.plan(problem, config, device).programs
    }
    with loky.ProcessPoolExecutor(min(16, os.cpu_count() or 1)) as builders:
        list(builders.map(warm_cache, programs))

    rig = Rig(nbytes)
    copy_bandwidth = rig.copy_bandwidth()
    with np.errstate(all="ignore"):
        rows = [measure(rig, case, tried, copy_bandwidth) for case, tried in plans.items()]
    rows.sort(key=lambda row: row["share_of_copy"] / row["target"])
    print(
        f"{'case':36}{'GB/s':>7}{'copy':>6}{'peer':>7}{'ratio':>7}"
        + "   best words/vectors/group" * options.sweep
    )
    print(*map(line_of, rows), sep="\n")
    faults = [f"WRONG {row['case']}, {fault}" for row in rows for fault in row["faults"]]
    met = sum(row["share_of_copy"] >= row["target"] for row in rows)
    print(*faults, f"copy: {copy_bandwidth:.0f} GB/s; {met} of {len(rows)} meet their target", sep="\n")
    if options.json:
        report = {"device": str(device.identity), "copy_gb_per_s": copy_bandwidth, "cases": rows}
        options.json.write_text(json.dumps(report, indent=1), encoding="utf-8")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
