"""A row softmax as a tunable operator. Run this to tune it and call it, or pass it to `--operators`."""

from dataclasses import dataclass

import numpy as np

import tuner

SOURCE = """
// One work-group to a row. Each item keeps a running maximum and sum; the group then merges them.
__kernel __attribute__((reqd_work_group_size(group_size, 1, 1)))
void softmax(__global const float *x, __global float *y, int columns) {
    __local float tops[group_size], sums[group_size];
    const int item = get_local_id(0);
    x += get_global_id(1) * columns;
    y += get_global_id(1) * columns;

    float top = -FLT_MAX, sum = 0.0f;
    #pragma unroll unroll_by
    for (int i = item; i < columns; i += group_size) {
        const float higher = fmax(top, x[i]);
        sum = sum * exp(top - higher) + exp(x[i] - higher);
        top = higher;
    }
    tops[item] = top;
    sums[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = 0; i < group_size; i++) top = fmax(top, tops[i]);
    sum = 0.0f;
    for (int i = 0; i < group_size; i++) sum += sums[i] * exp(tops[i] - top);
    for (int i = item; i < columns; i += group_size) y[i] = exp(x[i] - top) / sum;
}
"""


@dataclass(frozen=True)
class Rows:
    rows: int
    columns: int


class Softmax(tuner.Operator):
    name = "softmax"
    problem_type = Rows
    families = (tuner.Family("by_row", SOURCE, {"group_size": [1, 8, 32, 128], "unroll_by": [1, 4]}),)

    def tensors(self, problem):
        shape = problem.rows, problem.columns
        return {"x": tuner.Tensor(shape, "f32"), "y": tuner.Tensor(shape, "f32", "out")}

    def valid(self, problem, config, device):
        return config.group_size <= problem.columns

    def plan(self, problem, config, device):
        program, arguments = self.family(config).program(config), ["x", "y", np.int32(problem.columns)]
        items, group = (config.group_size, problem.rows), (config.group_size, 1)
        return tuner.Plan([tuner.Launch(program, "softmax", arguments, items, group, sliceable=True)])

    def reference(self, problem, inputs):
        x = inputs["x"].astype(np.float64)
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return {"y": powers / powers.sum(axis=1, keepdims=True)}


if __name__ == "__main__":
    tuner.tune("operator=softmax,rows=256,columns=1000", operators=[Softmax()], budget="20s")
    softmax = tuner.configure(Softmax, rows=256, columns=1000)
    y = softmax(np.random.default_rng(0).standard_normal((256, 1000), np.float32))
    print(f"{softmax.choice.source} choice: {softmax.choice.config}; the first row sums to {y[0].sum():.4f}")
