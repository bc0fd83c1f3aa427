"""How an operator's configurations divide a problem, from which a table's model predicts their times."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from tuner.operators.families import Config
from tuner.operators.problems import Key


class Cut(NamedTuple):
    tile: Mapping[str, int]  # how much of each size a work-group takes at once; 1 of any that is left out
    resident: int = 1  # work-groups that a compute unit holds at a time


class Loop(NamedTuple):
    """A size that each work-group steps through, where the others are spread over work-groups."""

    size: str
    parts: str  # the parameter that shares the steps among several work-groups, and changes nothing else


def split(config: Config, loop: Loop | None) -> tuple[Config, int]:
    """The configuration with its loop in one part, and how many parts it had."""
    parts = vars(config).get(loop.parts, 1) if loop else 1
    return config.replace(**{loop.parts: 1}) if loop and parts != 1 else config, parts


class Geometry:
    """As it stands this says nothing, and a model has only the sizes and parameters to go by."""

    loop: Loop | None = None

    def cut(self, key: Key, config: Config) -> Cut:
        """Asked once for a configuration, of some problem that it ran on."""
        return Cut({})

    def kin(self, key: Key) -> Hashable:
        """Problems for which this is equal share a model. Here: those that differ only in sizes and flags."""
        return frozenset((name, value) for name, value in key.items() if not isinstance(value, int))

    def layout(self, kind: Key) -> Hashable:
        """A model offers a kernel only where this is as on a problem that it did well on. Here: the flags."""
        return frozenset(name for name, value in kind.items() if value is True)
