"""A second operator for the engine's tests: y = 2x + 1, with a kernel that has a choice of real faults."""

from dataclasses import dataclass

import numpy as np

from tuner.operators import Family, Launch, Operator, Plan, Tensor
from tuner.workloads import Task

SOURCE = """
enum { RIGHT, WRONG, ONE_MISSING, PAST_THE_END, BEFORE_THE_START, EATS_INPUT, WHOLE_TILES, CRASH, ENDLESS,
       SLOW };
#if FAULT == 10
#error refused
#elif FAULT == 11
#pragma clang __debug crash
#endif

kernel void scale(global T *x, global volatile T *y, long n, int fault) {
    const long i = get_global_id(0);
    if (i >= n || (fault == ONE_MISSING && i == n / 2 + 2)) return;
    if (fault == WHOLE_TILES && i >= n / 32 * 32) return;
    if (fault == SLOW) for (int turn = 0; turn < 300; turn++) y[i] = turn;
    y[i] = 2 * x[i] + 1 + (fault == WRONG);
    if (i) return;
    if (fault == PAST_THE_END) y[n] = 2 * x[n] + 1;
    if (fault == BEFORE_THE_START) y[-1] = 0;
    if (fault == EATS_INPUT) x[0] += 1;
    if (fault == CRASH) y[1L << 44] = 0;
    if (fault == ENDLESS) for (long turn = 0; turn < 1L << 38; turn++) y[0] = turn;  // a minute or more
}
"""
KINDS = [
    *("right", "wrong", "one_missing", "past_the_end", "before_the_start", "eats_input", "whole_tiles"),
    *("crash", "endless", "slow", "refused", "compiler_crash"),
]


@dataclass(frozen=True)
class Size:
    n: int
    dtype: str = "f32"


class Scale(Operator):
    """The first of `kinds` is the default. Faults are chosen at run time, so that they share one build."""

    name = "scale"
    problem_type = Size

    def __init__(self, kinds=("right",), groups=(16,), comment="", sliceable=True, in_place=False):
        parameters = {"kind": kinds, "group": groups}
        self.families = [Family("plain", SOURCE + comment, parameters, run_time=("kind", "group"))]
        self.sliceable, self.in_place = sliceable, in_place

    def tensors(self, problem):
        shape = (problem.n,)
        if self.in_place:
            return {"y": Tensor(shape, problem.dtype, "inout")}
        return {"x": Tensor(shape, problem.dtype), "y": Tensor(shape, problem.dtype, "out")}

    def defaults(self, problem, device):
        return self.families[0].configs()

    def plan(self, problem, config, device):
        fault, element = KINDS.index(config.kind), {"f32": "float", "u8": "uchar"}[problem.dtype]
        program = self.families[0].program(config, T=element, FAULT=fault if fault >= 10 else 0)
        arguments = ["y" if self.in_place else "x", "y", np.int64(problem.n), np.int32(fault)]
        return Plan([Launch(program, "scale", arguments, (problem.n,), (config.group,), self.sliceable)])

    def reference(self, problem, inputs):
        return {"y": 2 * inputs["y" if self.in_place else "x"] + 1}

    def task(self, n=4096, count=1):
        return Task(self, Size(n), count)
