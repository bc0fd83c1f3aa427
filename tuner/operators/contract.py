"""The one contract between an operator and everything that tunes, looks up or runs it."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tuner.device import Device
from tuner.operators import dtypes
from tuner.operators.checks import Check, Expected, random_array, sample_positions
from tuner.operators.dtypes import HostArray
from tuner.operators.families import Config, Family, is_among
from tuner.operators.faults import guard_methods
from tuner.operators.geometry import Geometry
from tuner.operators.plans import Plan
from tuner.operators.problems import is_size, key_of, parse_problem
from tuner.operators.tensors import Tensor

_SHRINK = 8
_MOST_PLANNED = 256  # for one default
_KEPT_REMAINDER = 64  # sizes that agree modulo this share their alignment class, and so their build
_RAGGED_BYTES = 1 << 22


class Work(NamedTuple):
    """The least that any kernel must do: arithmetic operations, and bytes read and written."""

    operations: int
    nbytes: int


class Operator[P](ABC):
    """A tunable operator. Give it a `name`, a `problem_type` and `families`, and write three methods.

    `problem_type` is a frozen dataclass that raises ValueError for fields that make no sense.
    """

    name: str
    problem_type: type[P]
    families: Sequence[Family]
    geometry = Geometry()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("tuner."):
            guard_methods(cls)

    @abstractmethod
    def tensors(self, problem: P) -> Mapping[str, Tensor]:
        """The tensors by name, in the order in which a call takes them."""

    @abstractmethod
    def plan(self, problem: P, config: Config, device: Device) -> Plan:
        """How to run a valid configuration."""

    @abstractmethod
    def reference(self, problem: P, inputs: Mapping[str, HostArray]) -> Mapping[str, HostArray]:
        """The right outputs by name, computed without any kernel."""

    # Which configurations there are.

    def valid(self, problem: P, config: Config, device: Device) -> bool:
        """The operator's own constraints. Work-group and workspace limits are checked from the plan."""
        return True

    def candidates(self, problem: P, device: Device) -> Sequence[Config]:
        """The configurations worth measuring. Each is admitted, and so is the default among them."""
        return [c for family in self.families for c in family.configs() if self.admits(problem, c, device)]

    def defaults(self, problem: P, device: Device) -> Iterator[Config]:
        """Guesses for an untuned problem, best first: here, those nearest the middle of each range.

        A CPU runs a work-group as the lanes of its vectors, so there a group of that width comes first.
        """

        def off_centre(config: Config) -> float:
            ranges = self.family(config).parameters.items()
            return sum(abs(values.index(getattr(config, n)) / len(values) - 0.5) for n, values in ranges)

        def off_width(config: Config) -> float:
            if not self.valid(problem, config, device):
                return math.inf
            groups = (math.prod(launch.local_size) for launch in self.plan(problem, config, device).launches)
            return abs(math.log2(max(groups, default=1) / max(device.vector_floats, 1)))

        for family in self.families:
            central = sorted(family.configs(), key=off_centre)
            if device.is_cpu:
                central[:_MOST_PLANNED] = sorted(central[:_MOST_PLANNED], key=off_width)
            yield from central

    # How to check and time them.

    def inputs(self, problem: P, rng: np.random.Generator) -> Mapping[str, HostArray]:
        """Realistic data for every tensor that is read."""
        tensors = self.tensors(problem).items()
        return {name: random_array(t.shape, t.dtype, rng) for name, t in tensors if t.role != "out"}

    def bound(self, problem: P, name: str, expected: HostArray) -> float | HostArray:
        """How far output `name` may be from `expected`. Here: float32 arithmetic, then one rounding."""
        roundoff = dtypes.unit_roundoff(self.tensors(problem)[name].info.dtype)
        if not roundoff:
            return 0.0
        magnitude = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
        bound: HostArray = (2 * roundoff + 1e-5) * (magnitude + magnitude.mean())
        return bound

    def checks(self, problem: P, rng: np.random.Generator) -> Iterator[Check]:
        """Every candidate must pass the first of these, and a winner all of them."""
        inputs = self.inputs(problem, rng)
        outputs = self.reference(problem, {name: array.copy() for name, array in inputs.items()})
        expected = {}
        for name, tensor in self.tensors(problem).items():
            if tensor.role == "in":
                continue
            if not isinstance(outputs, Mapping) or np.shape(outputs.get(name, ())) != tuple(tensor.shape):
                raise ValueError(
                    f"{self.name}.reference must give {{{name!r}: array of shape {tensor.shape}}}"
                )
            where = sample_positions(tensor.info.size, rng)
            values = np.ravel(outputs[name])[where]
            expected[name] = Expected(where, values, self.bound(problem, name, values))
        yield Check(inputs, expected)

    def work(self, problem: P) -> Work:
        infos = [(tensor.info, 1 + (tensor.role == "inout")) for tensor in self.tensors(problem).values()]
        return Work(max(info.size for info, _ in infos), sum(info.nbytes * uses for info, uses in infos))

    def features(self, problem: P, config: Config, device: Device) -> Sequence[float]:
        """Numbers beyond the parameters and sizes themselves that help a model predict the time."""
        return ()

    def smaller(self, problem: P) -> P | None:
        """A like problem with a fraction of the work, from which a launch's length can be estimated."""
        for name, size in sorted(self._sizes(problem).items(), key=lambda item: -item[1]):
            whole, remainder = divmod(size, _KEPT_REMAINDER)
            less = math.ceil(whole / _SHRINK) * _KEPT_REMAINDER + remainder if whole > 1 else size // _SHRINK
            if less and (smaller := self._resized(problem, {name: less})):
                return smaller
        return None

    def ragged(self, problem: P) -> Sequence[P]:
        """Small problems of this kind with awkward sizes, on which a winner must be right too."""
        while self.work(problem).nbytes > _RAGGED_BYTES and (smaller := self.smaller(problem)):
            problem = smaller
        sizes = {name: size for name, size in self._sizes(problem).items() if size > 1}
        nudged = (self._resized(problem, {name: size + by for name, size in sizes.items()}) for by in (1, 16))
        return [other for other in nudged if other and other != problem]

    # What follows from the above.

    def problem(self, **fields: object) -> P:
        """The problem with these key fields, which may be text."""
        return parse_problem(self.problem_type, fields)

    def family(self, config: Config) -> Family:
        for family in self.families:
            if family.name == config.family:
                return family
        names = ", ".join(family.name for family in self.families)
        raise ValueError(f"{self.name} has no family {config.family!r}; it has {names}")

    def build_of(self, config: Config) -> Config:
        """The configuration without its run-time parameters: what several may share a program by."""
        run_time = self.family(config).run_time
        return Config(config.family, **{n: value for n, value in vars(config).items() if n not in run_time})

    def families_among(self, names: Collection[str] | None) -> list[str]:
        """A workload's limit may be meant for another operator, and is then no limit on this one."""
        return [family.name for family in self.families if family.name in (names or ())]

    def declares(self, config: Config) -> bool:
        for family in self.families:
            if family.name == config.family:
                return not family.mismatch(config)
        return False

    def admits(self, problem: P, config: Config, device: Device) -> bool:
        """Whether a configuration from anywhere is declared, valid and within the device's limits."""
        return (
            self.declares(config)
            and self.valid(problem, config, device)
            and self.plan(problem, config, device).fits(device)
        )

    def default(self, problem: P, device: Device, families: Collection[str] | None = None) -> Config:
        """The first guess that is admitted. Given `families`, it is one of theirs."""
        for config in self.defaults(problem, device):
            if is_among(config, families) and self.admits(problem, config, device):
                return config
        for config in self.candidates(problem, device) if families else ():
            if is_among(config, families):
                return config
        among = f" in {', '.join(families)}" if families else ""
        raise ValueError(
            f"no configuration of {self.name}{among} is valid for {problem} on {device.identity}"
        )

    def _sizes(self, problem: P) -> dict[str, Any]:
        return {name: value for name, value in key_of(problem).items() if is_size(value)}

    def _resized(self, problem: Any, sizes: Mapping[str, int]) -> P | None:
        with suppress(ValueError):
            return dataclasses.replace(problem, **sizes)  # type: ignore[no-any-return]
        return None
