"""Which configurations to try for a problem, best first."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.device import Device
from tuner.operators import Config, Operator

TableSource = str | os.PathLike[str]


@dataclass(frozen=True)
class Choice:
    config: Config
    source: str  # "exact", "predicted", "default", or "given" for a caller's own config=
    table: Path | None = None


def choices(
    operator: Operator[Any], problem: Any, device: Device, table: TableSource | None = None
) -> Iterator[Choice]:
    """Admitted configurations, best first. The next is wanted only if a driver refuses the last."""
    for config in operator.defaults(problem, device):
        if operator.admits(problem, config, device):
            yield Choice(config, "default")


def forget_tables() -> None:
    """Makes the next lookup read the table files again."""
