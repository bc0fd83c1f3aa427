"""Kernel families and their configurations."""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

from tuner.device import Program

Value = int | float | str

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Config:
    """A kernel family and a value for each of its parameters, which read as attributes."""

    family: str
    __slots__ = ("__dict__", "_hash", "family")

    def __init__(self, family: str, /, **parameters: Value) -> None:
        object.__setattr__(self, "family", family)
        object.__setattr__(self, "__dict__", parameters)
        object.__setattr__(self, "_hash", hash((family, frozenset(parameters.items()))))

    @property
    def parameters(self) -> dict[str, Value]:
        return dict(self.__dict__)

    def replace(self, **changes: Value) -> Config:
        return Config(self.family, **{**self.__dict__, **changes})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a {self.family!r} configuration has no parameter {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a configuration is frozen; replace() makes a changed copy")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.family, self.__dict__) == (other.family, other.__dict__)

    def __hash__(self) -> int:
        return self._hash  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_config, (self.family, self.__dict__)  # a string's hash differs between processes

    def __repr__(self) -> str:
        return f"Config({self.family!r}{''.join(f', {k}={v!r}' for k, v in self.__dict__.items())})"

    def __str__(self) -> str:
        return " ".join([self.family, *(f"{name}={value}" for name, value in self.__dict__.items())])


def _restore_config(family: str, parameters: dict[str, Value]) -> Config:
    return Config(family, **parameters)


@dataclass(frozen=True, eq=False)
class Family:
    """OpenCL C source and the values that each of its parameters may take.

    Each parameter becomes a `-D` option of its own name, unless it is in `run_time`: those only shape the
    launch, so their values share one build. `helpers` are the sources of other programs in its plans.
    """

    name: str
    source: str
    parameters: Mapping[str, Sequence[Value]]
    options: Sequence[str] = ()
    run_time: Collection[str] = ()
    helpers: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, values in self.parameters.items():
            if not name.isidentifier() or hasattr(Config, name):
                raise ValueError(f"family {self.name!r}: {name!r} cannot be a parameter's name")
            if isinstance(values, str) or not values or not all(isinstance(v, Value) for v in values):
                raise ValueError(f"family {self.name!r}: {name} must list numbers or words, not {values!r}")
        if isinstance(self.options, str):
            raise TypeError(f"family {self.name!r}: options must be a list, such as [{self.options!r}]")

    @cached_property
    def version(self) -> str:
        """Changes with the code, but not with its comments, its layout or a parameter's range."""
        text = "\n".join([self.source, *self.helpers]).replace("\\\n", " ")
        code = _STRING_OR_COMMENT.sub(lambda found: found[0] if found[0][0] == '"' else "", text)
        return hashlib.sha256(" ".join([*code.split(), *self.options]).encode()).hexdigest()[:12]

    def configs(self) -> Iterator[Config]:
        for values in itertools.product(*self.parameters.values()):
            yield Config(self.name, **dict(zip(self.parameters, values, strict=True)))

    def mismatch(self, config: Config) -> str | None:
        """Why this is not one of the family's configurations, if it is not."""
        given = vars(config)
        if given.keys() != self.parameters.keys():
            return f"family {self.name!r} has the parameters {', '.join(self.parameters)}"
        for name, values in self.parameters.items():
            if given[name] not in values or type(given[name]) is not type(values[values.index(given[name])]):
                return f"{name} is {given[name]!r}, but must be one of {', '.join(map(repr, values))}"
        return None

    def program(self, config: Config, **defines: Value) -> Program:
        """The build for this configuration. `defines` are what the problem adds to it."""
        tuned = {name: getattr(config, name) for name in self.parameters if name not in self.run_time}
        return Program(self.source, (*self.options, *define_options(**tuned, **defines)))


def is_among(config: Config, families: Collection[str] | None) -> bool:
    """No list of families leaves all of them in."""
    return not families or config.family in families


def define_options(**defines: Value) -> tuple[str, ...]:
    return tuple(f"-D{name}={int(v) if isinstance(v, bool) else v}" for name, v in defines.items())


@cache
def kernel_source(path: str) -> str:
    """A file from kernels/ with each of its headers pasted in once, so that it builds anywhere."""
    pasted: set[str] = set()

    def read(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        return "".join(read(part) if place % 2 else part for place, part in enumerate(_parts(name)))

    return read(path)


@cache
def _parts(name: str) -> list[str]:
    """A file's own text, in turns with the names of the headers that it includes."""
    return _INCLUDE.split((resources.files("tuner") / "kernels" / name).read_text(encoding="utf-8"))
