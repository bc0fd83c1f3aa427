"""Matmul under the operator contract."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tuner.device import Device
from tuner.operators.checks import Check, random_array
from tuner.operators.contract import Operator, Work
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config
from tuner.operators.geometry import Cut, Geometry, Loop
from tuner.operators.matmul import reference
from tuner.operators.matmul.cpu import Blocked
from tuner.operators.matmul.direct import Direct
from tuner.operators.matmul.family import MatMulFamily
from tuner.operators.matmul.nvidia import Mma, Wgmma
from tuner.operators.matmul.problem import MatMulProblem
from tuner.operators.matmul.skinny import Skinny
from tuner.operators.matmul.tiled import Tiled
from tuner.operators.plans import Plan
from tuner.operators.problems import Key, parse_problem
from tuner.operators.tensors import Tensor

# In the order in which they are asked for a default.
_FAMILIES: dict[str, MatMulFamily] = {
    each.family.name: each for each in (Blocked(), Wgmma(), Skinny(), Mma(), Tiled(), Direct())
}
_PADDING, _SHORTEST_FORCED_PART = 128, 1 << 13  # generous bounds, in elements
_SMALL_INTEGERS = (-3, 3)
_MOST_BYTES_FOR_ROUNDING_CHECK = 1 << 24


class _Geometry(Geometry):
    loop = Loop("k", "split_k")

    def cut(self, key: Key, config: Config) -> Cut:
        problem, family = parse_problem(MatMulProblem, key), _FAMILIES[config.family]
        tiling = family.tiling(problem, config)
        tile = {"m": tiling.rows, "n": tiling.columns, "k": tiling.depth * problem.word_elements}
        return Cut(tile, family.resident(problem, config, tiling))

    def kin(self, key: Key) -> Hashable:
        return parse_problem(MatMulProblem, key).element_bytes

    def layout(self, kind: Key) -> Hashable:
        return kind["adj_lhs"], kind["adj_rhs"]


class MatMulOperator(Operator[MatMulProblem]):
    name = "matmul"
    problem_type = MatMulProblem
    families = tuple(each.family for each in _FAMILIES.values())
    geometry = _Geometry()

    def tensors(self, problem: MatMulProblem) -> Mapping[str, Tensor]:
        m, n, k = problem.m, problem.n, problem.k
        tensors = {
            "lhs": Tensor((problem.lhs_matrices, *((k, m) if problem.adj_lhs else (m, k))), problem.dtype),
            "rhs": Tensor(
                (problem.rhs_matrices, *((n, k) if problem.adj_rhs else (k, n))), problem.rhs_dtype
            ),
            "out": Tensor((problem.batch, m, n), problem.out_dtype, "out"),
        }
        if problem.epilogue.bias:
            tensors["bias"] = Tensor((n,), problem.epilogue.bias)
        if problem.epilogue.beta:
            tensors["c"] = Tensor((problem.batch, m, n), problem.out_dtype)
        return tensors

    def plan(self, problem: MatMulProblem, config: Config, device: Device) -> Plan:
        return _FAMILIES[config.family].plan(problem, config, device)

    def valid(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        return _FAMILIES[config.family].valid(problem, config, device)

    def admits(self, problem: MatMulProblem, config: Config, device: Device) -> bool:
        """`valid` covers every limit, but lays out both operands to do so, which a lookup is spared."""
        if not self.declares(config):
            return False
        kind = problem.dtype, problem.lhs_along_k, problem.rhs_along_k
        if _has_room_to_spare(problem, config, device) and _suits_the_kind(config, device, *kind):
            return _FAMILIES[config.family].holds_together(problem, config)
        return self.valid(problem, config, device)

    def candidates(self, problem: MatMulProblem, device: Device) -> Sequence[Config]:
        found = (config for each in _families_on(device) for config in each.candidates(problem, device))
        return list(dict.fromkeys([self.default(problem, device), *found]))

    def defaults(self, problem: MatMulProblem, device: Device) -> Iterator[Config]:
        for each in _families_on(device):
            yield from each.defaults(problem, device)

    def reference(self, problem: MatMulProblem, inputs: Mapping[str, HostArray]) -> Mapping[str, HostArray]:
        rows, columns = np.arange(problem.m), np.arange(problem.n)
        matrices = [
            reference.results(problem, inputs, batch, rows, columns) for batch in range(problem.batch)
        ]
        return {"out": np.reshape(matrices, (problem.batch, problem.m, problem.n))}

    def checks(self, problem: MatMulProblem, rng: np.random.Generator) -> Iterator[Check]:
        # Small integers must come out exact. At a large K, a rounding bound would let even zeros through.
        between = None if problem.is_quantized else _SMALL_INTEGERS
        read = {name: tensor for name, tensor in self.tensors(problem).items() if tensor.role == "in"}
        whole = {
            name: random_array(tensor.shape, tensor.dtype, rng, between) for name, tensor in read.items()
        }
        yield Check(whole, {"out": reference.sampled(problem, whole, rng, exact=True)})
        if between and self.work(problem).nbytes <= _MOST_BYTES_FOR_ROUNDING_CHECK:
            real = self.inputs(problem, rng)
            yield Check(real, {"out": reference.sampled(problem, real, rng, exact=False)})

    def work(self, problem: MatMulProblem) -> Work:
        return Work(2 * problem.batch * problem.m * problem.n * problem.k, super().work(problem).nbytes)

    def ragged(self, problem: MatMulProblem) -> Sequence[MatMulProblem]:
        """K stays long, or the kernels that are valid only for a long one would never be checked."""
        side = 320 if problem.batch == 1 else 128
        m, n = (min(size, side + size % 64) for size in (problem.m, problem.n))
        k = min(problem.k, 832 + problem.k % 64)
        return super().ragged(replace(problem, m=m, n=n, k=k, batch=min(problem.batch, 2)))

    def features(self, problem: MatMulProblem, config: Config, device: Device) -> Sequence[float]:
        return _FAMILIES[config.family].tiling(problem, config).features(problem, config.split_k, device)


def _has_room_to_spare(problem: MatMulProblem, config: Config, device: Device) -> bool:
    """Whether any workspace fits: a padded copy of an operand, or sums for each part of K."""
    m, n, k = problem.m + _PADDING, problem.n + _PADDING, problem.k + _PADDING
    words = problem.batch * ((m + n) * k + m * n * (config.split_k + k // _SHORTEST_FORCED_PART))
    return bool(4 * words <= device.max_buffer_bytes and not vars(config).get("rhs_image"))


@lru_cache(maxsize=4096)
def _suits_the_kind(config: Config, device: Device, dtype: str, lhs_along_k: bool, rhs_along_k: bool) -> bool:
    """A work-group needs no more for any sizes than it does for round ones."""
    problem = MatMulProblem(1024, 1024, 1024, dtype=dtype, adj_lhs=not lhs_along_k, adj_rhs=rhs_along_k)
    return _FAMILIES[config.family].valid(problem, config, device)


def _families_on(device: Device) -> list[MatMulFamily]:
    return [each for each in _FAMILIES.values() if each.exists_on(device)]


MATMUL = MatMulOperator()
