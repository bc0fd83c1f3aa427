"""Our matmul beside CLBlast, cuBLAS (through PyTorch) and, on a CPU, numpy. Every result is checked.

python benchmarks/matmul.py [WORKLOAD] [--dtype f32,f16] [--table NAME=FILE] [--clblast-parameters FILE]

`tuner` is what a call gets from the tables that it finds, and `default` what it gets from none.
Each --table adds a column for F32, and so does --constant-rhs.
--clblast-parameters is JSON: for each shape's name, a "routine" and parameters by kernel.
--recorded is a CSV with `name` and `clblast_best_us`; the quicker of that and this run's counts.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import clblast
import loky
import numpy as np
import peers
import pyopencl as cl
import pyopencl.array as cla
import threadpoolctl

import tuner
from tuner.device import describe, select_device
from tuner.operators import dtypes
from tuner.operators.matmul import MATMUL, MatMulProblem, reference
from tuner.workloads import Task, read_workload

LARGE_OPERATIONS = 10**10
FUSED = {"bias + relu": "relu", "bias + gelu": "gelu"}


def shape_name(task: Task) -> str:
    return task.label.removesuffix(f" {task.problem.dtype}")


def columns(task: Task, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The ways to configure our operator for this shape."""
    ways: dict[str, dict[str, Any]] = {
        "tuner": {},
        "default": {"config": MATMUL.default(task.problem, describe(select_device()))},
    }
    ways |= {name: {"table": path} for name, path in options.table if task.problem.dtype == "f32"}
    if MATMUL.work(task.problem).operations > LARGE_OPERATIONS and not task.problem.is_quantized:
        bias = tuner.TensorInfo((task.problem.n,), task.problem.dtype)
        ways |= {name: {"bias": bias, "activation": activation} for name, activation in FUSED.items()}
    return ways


def configure(
    problem: MatMulProblem, queue: cl.CommandQueue, weights: cla.Array | None = None, **way: Any
) -> tuner.MatMul:
    operands: list[Any] = [MATMUL.tensors(problem)[name].info for name in ("lhs", "rhs")]
    if weights is not None:
        operands[1], way["constant_rhs"] = weights, True
    if problem.is_quantized:
        *scales, out = problem.scaling
        operands = [tuner.Quantized(x, q.scale, q.zero_point) for x, q in zip(operands, scales, strict=True)]
        way |= {"out_quant": (out.scale, out.zero_point)}
    return tuner.MatMul(*operands, adj_lhs=problem.adj_lhs, adj_rhs=problem.adj_rhs, queue=queue, **way)


def tuned_clblast(queue: cl.CommandQueue, task: Task, parameters: dict[str, Any]) -> Callable[..., None]:
    """Sets every kernel, so that what is built does not depend on which shapes came before."""
    kernels = {kernel: values for shape in parameters.values() for kernel, values in shape.items()}
    kernels |= parameters[shape_name(task)]
    routine = kernels.pop("routine")
    clblast.override(queue.device, kernels)
    return clblast.product(queue, task.problem, routine)


def run_once(queue: cl.CommandQueue, task: Task, product: Callable[..., None]) -> None:
    product(*(cla.empty(queue, t.shape, np.float32) for t in MATMUL.tensors(task.problem).values()))
    queue.finish()


def warm_installed_clblast(task: Task, routine: str) -> None:
    run_once(tuner.queue(), task, clblast.product(tuner.queue(), task.problem, routine))


def warm_caches(task: Task, options: argparse.Namespace, parameters: dict[str, Any] | None) -> None:
    """Builds in a process of its own what the run will need. The driver's cache keeps it."""
    queue = tuner.queue()
    for way in columns(task, options).values():
        configure(task.problem, queue, **way)
    if parameters:
        run_once(queue, task, tuned_clblast(queue, task, parameters))


class Shape:
    """One problem's data, and samples of its right result."""

    def __init__(self, task: Task) -> None:
        self.task, self.problem, rng = task, task.problem, np.random.default_rng(0)
        inputs, out = MATMUL.inputs(self.problem, rng), MATMUL.tensors(self.problem)["out"].info
        self.arrays = [inputs["lhs"], inputs["rhs"], np.zeros(out.shape, out.dtype)]
        self.expected = reference.sampled(self.problem, inputs, rng, exact=False)
        self.bias = rng.standard_normal(self.problem.n).astype(out.dtype)
        self.sets = peers.operand_sets(MATMUL.work(self.problem).nbytes)
        self.times: dict[str, float] = {}

    def check(self, name: str, result: np.ndarray) -> None:
        where, right = self.expected.where, self.expected.values
        if name in FUSED:
            right = tuner.Activation(FUSED[name]).apply(
                right + self.bias[where % self.problem.n].astype(float)
            )
        error = np.linalg.norm(result.ravel()[where].astype(float) - right) / np.linalg.norm(right)
        allowed = 0 if self.problem.is_quantized else 3e-5 + 2 * dtypes.unit_roundoff(result.dtype)
        if not error <= allowed:
            raise SystemExit(f"{name} is wrong on {self.task.label}: relative error {error:.2g}")

    def on_opencl(
        self, clock: peers.OpenCLClock, calls: dict[str, Callable[..., Any]]
    ) -> dict[str, peers.Contender]:
        sets = peers.device_sets(clock.queue, self.arrays, self.sets)
        out = sets[0][2]
        for name, call in calls.items():
            cl.enqueue_fill_buffer(clock.queue, out.data, np.uint8(0), 0, out.nbytes)
            call(*sets[0])
            self.check(name, out.get())
        return {name: peers.Contender(peers.rotating(call, sets), clock) for name, call in calls.items()}

    def on_library(self, name: str, module: Any, upload: Callable[..., Any], clock: Any) -> peers.Contender:
        """PyTorch or numpy."""
        adjoints, first = (
            (self.problem.adj_lhs, self.problem.adj_rhs, False),
            [upload(a) for a in self.arrays],
        )
        sets = [
            [x.squeeze(0) if len(x) == 1 else x for x in (module.asarray(y, copy=True) for y in first)]
            for _ in range(self.sets)
        ]
        sets = [[x.mT if adjoint else x for x, adjoint in zip(each, adjoints, strict=True)] for each in sets]
        call = peers.rotating(lambda lhs, rhs, out: module.matmul(lhs, rhs, out=out), sets)
        result = call()
        self.check(
            name, result if module is np else result.float().cpu().numpy().astype(self.arrays[2].dtype)
        )
        return peers.Contender(call, clock)


def ours(shape: Shape, queue: cl.CommandQueue, options: argparse.Namespace) -> dict[str, Callable[..., Any]]:
    bias = peers.device_sets(queue, [shape.bias], 1)[0][0]

    def call(
        op: tuner.MatMul, bias: cla.Array | None, lhs: cla.Array, rhs: cla.Array, out: cla.Array
    ) -> None:
        op(lhs, rhs, bias=bias, out=out)

    calls: dict[str, Callable[..., Any]] = {
        name: partial(call, configure(shape.problem, queue, **way), bias if name in FUSED else None)
        for name, way in columns(shape.task, options).items()
    }
    if options.constant_rhs and shape.problem.dtype == "f32":
        # An operator for each copy of the weights, so that they are as cold as in the other columns.
        copies = peers.device_sets(queue, [shape.arrays[1]], shape.sets)
        layers = itertools.cycle([configure(shape.problem, queue, weights) for (weights,) in copies])
        calls["constant_rhs"] = lambda lhs, _, out: next(layers)(lhs, out=out)
    return calls


def measure(tasks: list[Task], options: argparse.Namespace) -> Iterator[Shape]:
    clock, torch = peers.OpenCLClock(select_device()), peers.cuda_torch()
    queue, is_cpu = clock.queue, clock.is_cpu

    parameters = json.loads(options.clblast_parameters.read_text()) if options.clblast_parameters else {}
    routines = {task: parameters.get(shape_name(task), {}).get("routine", "gemm") for task in tasks}
    has_clblast = [bool(clblast.library()) and task.problem.dtype == "f32" for task in tasks]
    # A shape that has only a routine was best at CLBlast's own parameters.
    is_tuned = [
        has and len(parameters.get(shape_name(t), ())) > 1 for t, has in zip(tasks, has_clblast, strict=True)
    ]

    with loky.ProcessPoolExecutor(os.cpu_count()) as processes, ThreadPoolExecutor(os.cpu_count()) as threads:
        jobs = [
            (task, options, parameters if tuned else None)
            for task, tuned in zip(tasks, is_tuned, strict=True)
        ]
        # First, while no process has overrides.
        kinds = {
            (routines[t], t.problem.batch > 1): t for t, has in zip(tasks, has_clblast, strict=True) if has
        }
        warming = [processes.submit(warm_installed_clblast, task, routines[task]) for task in kinds.values()]
        warming += [processes.submit(warm_caches, *job) for job in jobs]
        shapes = list(threads.map(Shape, tasks))
        for future in warming:
            future.result()

    for shape, with_clblast in zip(shapes, has_clblast, strict=True):
        calls = ours(shape, queue, options)
        if with_clblast:
            calls["clblast"] = clblast.product(queue, shape.problem, routines[shape.task])
        contenders = shape.on_opencl(clock, calls)
        if is_cpu and shape.problem.dtype == "f32":
            contenders["numpy"] = shape.on_library("numpy", np, np.asarray, peers.host_batch_us)
        elif torch and not is_cpu and not shape.problem.is_quantized:
            contenders["cublas"] = shape.on_library("cublas", torch, peers.to_torch, peers.cuda_batch_us)
        shape.times = peers.race(contenders, is_cpu=is_cpu, rounds=5)

    # Overrides last for the process, so they come after every run of CLBlast as installed.
    for shape, tuned in zip(shapes, is_tuned, strict=True):
        if tuned:
            contenders = shape.on_opencl(
                clock, {"clblast tuned": tuned_clblast(queue, shape.task, parameters)}
            )
            shape.times |= peers.race(contenders, is_cpu=is_cpu, rounds=3)
        yield shape


def summarize(rows: list[dict[str, Any]]) -> None:
    def compare(title: str, ratios: dict[str, float]) -> None:
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            print(
                f"{title:44} {mean:6.3f}x over {len(ratios):2} shapes; worst {ratios[worst]:.2f}x ({worst})"
            )

    halves = {row["name"]: row["us"]["tuner"] for row in rows if row["dtype"] == "f16"}
    for dtype in dict.fromkeys(row["dtype"] for row in rows):
        times = {row["name"]: dict(row["us"]) for row in rows if row["dtype"] == dtype}
        large = {row["name"] for row in rows if row["operations"] > LARGE_OPERATIONS}
        for name in halves.keys() & times.keys() if dtype.startswith("q") else ():
            times[name]["our f16"] = halves[name]
        names = list(dict.fromkeys(column for us in times.values() for column in us))
        print(f"\n{dtype + ', us':24}" + "".join(f"{name:>14}" for name in names))
        for shape, us in times.items():
            print(f"{shape:24}" + "".join(f"{us.get(name, float('nan')):14.1f}" for name in names))
        others = [name for name in ("clblast", "clblast best", "cublas", "numpy", "our f16") if name in names]
        for own in (name for name in names if name not in others and not name.startswith("clblast")):
            for peer in ["tuner"] if own in FUSED else others:
                ratios = {
                    shape: us[peer] / us[own] for shape, us in times.items() if own in us and peer in us
                }
                compare(f"{own} against {peer}", ratios)
                if own == "tuner":
                    compare("  over 10 GFLOP", {shape: ratios[shape] for shape in ratios.keys() & large})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", nargs="?", default=str(Path(__file__).with_name("models.csv")))
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--table", action="append", default=[], type=lambda text: tuple(text.split("=", 1)))
    parser.add_argument("--constant-rhs", action="store_true")
    parser.add_argument("--clblast-parameters", type=Path)
    parser.add_argument("--recorded", type=Path)
    parser.add_argument("--json", type=Path, help="also write the times here")
    options = parser.parse_args()
    print((device := describe(select_device())).identity)
    for blas in threadpoolctl.threadpool_info() if device.is_cpu else ():
        print(*(blas.get(name) for name in ("internal_api", "version", "architecture", "num_threads")))
    tasks = list(read_workload([options.workload], dtypes=options.dtype.split(",")).tasks)
    lines = options.recorded.read_text().splitlines() if options.recorded else []
    recorded = {row["name"]: float(row["clblast_best_us"]) for row in csv.DictReader(lines)}

    rows = []
    for shape in measure(tasks, options):
        us, name = shape.times, shape_name(shape.task)
        if "clblast" in us:
            us["clblast best"] = min(
                us["clblast"], us.get("clblast tuned", np.inf), recorded.get(name, np.inf)
            )
        operations = MATMUL.work(shape.problem).operations
        rows.append({"name": name, "dtype": shape.problem.dtype, "operations": operations, "us": us})
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    summarize(rows)


if __name__ == "__main__":
    main()
