"""Find the tables that may serve a device, and keep them read."""

import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

from tuner.device import Identity
from tuner.device.files import data_folder
from tuner.tables.files import TableError, read_table
from tuner.tables.table import Table, are_siblings

TableSource = str | os.PathLike[str]

_log = logging.getLogger("tuner")
_reading = threading.Lock()
_PATH_TYPES = (str, Path, os.PathLike)


class Source(NamedTuple):
    """A table as one device sees it."""

    path: Path
    table: Table
    is_sibling: bool


@dataclass(frozen=True, eq=False)
class Shelf:
    """The sources for one device, in lookup order."""

    device: Identity
    given: list[Source]
    found: list[Source]


def user_table_path(identity: Identity) -> Path:
    return data_folder() / "tables" / f"{identity.key}.json"


def shelf_for(device: Identity, table: TableSource | None) -> Shelf:
    """Reads each file once, and keeps the answer until the tables are forgotten."""
    if table is not None and not isinstance(table, _PATH_TYPES):
        raise TypeError(f"table is a {type(table).__name__}, but must be the path of a file or folder")
    given = None if table is None else os.path.abspath(table)  # noqa: PTH100 (Path takes ten times as long)
    with _reading:
        return _shelf(device, given, os.environ.get("TUNER_TABLES"), os.environ.get("TUNER_HOME"))


def findable_tables(only_for: Identity | None = None) -> Iterator[tuple[Path, Table]]:
    """Those of TUNER_TABLES, the user's and the shipped ones, for whichever device."""
    for name in filter(None, os.environ.get("TUNER_TABLES", "").split(os.pathsep)):
        if os.path.exists(path := Path(name).expanduser().absolute()):  # noqa: PTH110 (never raises)
            yield from _tables_at(path, only_for)
        else:
            _notice(f"TUNER_TABLES names {path}, which does not exist")
    yield from _tables_in(data_folder() / "tables", only_for)
    yield from _tables_in(resources.files("tuner") / "heuristics", only_for)


def forget_tables() -> None:
    """Makes the next lookup read the table files again."""
    for remembered in (_shelf, _read, _notice):
        remembered.cache_clear()


@lru_cache(maxsize=64)
def _shelf(device: Identity, table: str | None, *environment: str | None) -> Shelf:
    named = [] if table is None else list(_tables_at(Path(table), device))
    shelf = Shelf(device, _matching(device, named), _matching(device, list(findable_tables(device))))
    if table is not None and not shelf.given:
        others = " and ".join(sorted({str(other.device) for _, other in named}))
        cause = f"is for {others}" if named else "holds no table"
        _notice(f"table {table} {cause}, so it is not used on {device}")
    elif not shelf.given and not shelf.found:
        _notice(f"no table for {device}: using default configurations. `tuner run general` makes one")
    return shelf


def _matching(device: Identity, tables: list[tuple[Path, Table]]) -> list[Source]:
    """The device's own tables in their order, then its siblings', the most alike first."""

    def unlikeness(source: Source) -> tuple[bool, bool, int]:
        other = source.table.device
        if not source.is_sibling:
            return False, False, 0
        return True, other.model != device.model, abs(other.compute_units - device.compute_units)

    sources = [Source(path, table, table.device.key != device.key) for path, table in dict(tables).items()]
    return sorted((s for s in sources if are_siblings(s.table.device, device)), key=unlikeness)


def _tables_at(path: Path, only_for: Identity | None) -> Iterator[tuple[Path, Table]]:
    """A file that was asked for by name must be sound."""
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return _tables_in(path, only_for)
    return iter([(path, _read(path, only_for))])


def _tables_in(folder: Traversable, only_for: Identity | None) -> Iterator[tuple[Path, Table]]:
    """One bad file in a folder, perhaps another device's, must not stop every operator."""
    try:
        files = [file for file in folder.iterdir() if file.name.endswith(".json") and file.name[0] != "."]
    except FileNotFoundError, NotADirectoryError:
        return
    except OSError as error:
        _notice(f"the tables in {folder} cannot be read: {error.strerror}")
        return
    for file in sorted(files, key=str):
        try:
            yield Path(str(file)), _read(file, only_for)  # type: ignore[arg-type]
        except TableError as error:
            _notice(f"{error}. It is not used")


_read = lru_cache(maxsize=64)(read_table)


@cache
def _notice(message: str) -> None:
    _log.warning("%s", message)
