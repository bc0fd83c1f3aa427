"""The two operators that GPT-2 needs beyond the library's. Each gives a row to a work-group."""

from dataclasses import dataclass

import numpy as np

import tuner

PARAMETERS = {"group_size": [1, 8, 32, 64, 128, 256], "unroll_by": [1, 4]}

SOURCE = """
#define ROW_KERNEL __kernel __attribute__((reqd_work_group_size(group_size, 1, 1))) void
#define FOR_MY_COLUMNS(i, end) \\
    __attribute__((opencl_unroll_hint(unroll_by))) for (int i = get_local_id(0); i < (end); i += group_size)

enum reduction { SUM, MAXIMUM };

float across_group(enum reduction how, float mine, __local float *shared) {
    const int item = get_local_id(0);
    shared[item] = mine;
    for (int step = group_size / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < step) {
            const float theirs = shared[item + step];
            shared[item] = mine = how == SUM ? mine + theirs : fmax(mine, theirs);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[0];
}

ROW_KERNEL layer_norm(__global const float *x, __global const float *weight, __global const float *bias,
                      __global float *y, int columns, float epsilon) {
    __local float sums[group_size], squares[group_size];
    x += get_global_id(1) * columns;
    y += get_global_id(1) * columns;

    float sum = 0.0f, square = 0.0f;
    FOR_MY_COLUMNS(i, columns) sum += x[i];
    const float mean = across_group(SUM, sum, sums) / columns;
    FOR_MY_COLUMNS(i, columns) square += (x[i] - mean) * (x[i] - mean);
    const float scale = rsqrt(across_group(SUM, square, squares) / columns + epsilon);
    FOR_MY_COLUMNS(i, columns) y[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

ROW_KERNEL causal_softmax(__global float *x, __global const int *start, int rows, int columns) {
    __local float tops[group_size], sums[group_size];
    const int seen = min(columns, *start + (int)(get_global_id(1) % rows) + 1);
    x += get_global_id(1) * columns;

    float top = -FLT_MAX, sum = 0.0f;
    FOR_MY_COLUMNS(i, seen) top = fmax(top, x[i]);
    top = across_group(MAXIMUM, top, tops);
    FOR_MY_COLUMNS(i, seen) sum += x[i] = exp(x[i] - top);
    sum = across_group(SUM, sum, sums);
    FOR_MY_COLUMNS(i, columns) x[i] = i < seen ? x[i] / sum : 0.0f;
}
"""


class RowOperator(tuner.Operator):
    families = (tuner.Family("by_row", SOURCE, PARAMETERS),)

    def launch(self, config, rows, *arguments):
        program = self.family(config).program(config)
        items, group = (config.group_size, rows), (config.group_size, 1)
        return tuner.Plan([tuner.Launch(program, self.name, arguments, items, group, sliceable=True)])


@dataclass(frozen=True)
class Rows:
    rows: int
    columns: int
    epsilon: float = tuner.detail(1e-5)


class LayerNorm(RowOperator):
    name = "layer_norm"
    problem_type = Rows

    def tensors(self, problem):
        shape, row = (problem.rows, problem.columns), tuner.Tensor((problem.columns,), "f32")
        return {
            "x": tuner.Tensor(shape, "f32"),
            "weight": row,
            "bias": row,
            "y": tuner.Tensor(shape, "f32", "out"),
        }

    def plan(self, problem, config, device):
        numbers = np.int32(problem.columns), np.float32(problem.epsilon)
        return self.launch(config, problem.rows, "x", "weight", "bias", "y", *numbers)

    def reference(self, problem, inputs):
        x = inputs["x"].astype(np.float64)
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + problem.epsilon)
        return {"y": normal * inputs["weight"] + inputs["bias"]}


@dataclass(frozen=True)
class Scores:
    heads: int
    rows: int
    columns: int


class CausalSoftmax(RowOperator):
    """In place. Row i sees columns up to `start + i`; that is a tensor, so one problem serves many steps."""

    name = "causal_softmax"
    problem_type = Scores

    def tensors(self, problem):
        shape = problem.heads, problem.rows, problem.columns
        return {"x": tuner.Tensor(shape, "f32", "inout"), "start": tuner.Tensor((1,), "s32")}

    def plan(self, problem, config, device):
        sizes = np.int32(problem.rows), np.int32(problem.columns)
        return self.launch(config, problem.heads * problem.rows, "x", "start", *sizes)

    def inputs(self, problem, rng):
        return {**super().inputs(problem, rng), "start": np.int32([problem.columns * 3 // 4])}

    def reference(self, problem, inputs):
        seen = np.tri(problem.rows, problem.columns, inputs["start"][0], dtype=bool)
        x = np.where(seen, inputs["x"].astype(np.float64), -np.inf)
        powers = np.exp(x - x.max(2, keepdims=True))
        return {"x": powers / powers.sum(2, keepdims=True)}
