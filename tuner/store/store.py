"""Trials in one SQLite file, which several processes may write at once."""

import json
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from tuner.device import Identity
from tuner.device.files import data_folder
from tuner.operators import Config, Key
from tuner.store import schema
from tuner.store.schema import ResultsError
from tuner.store.trial import Stage, Status, Trial
from tuner.tables.keys import key_from_json

_TEXT_CHARACTERS = 1000  # a compiler's log can run to megabytes
_FREE_WAIT_S, _WAITING_SHARE = 0.25, 0.01
_TRIAL_COLUMNS = "device, problem, config, stage, status, time_us, noise, drift, is_default, round, message"
_STAGES, _STATUSES = {str(stage): stage for stage in Stage}, {str(status): status for status in Status}

# Ranks each problem's recent timings twice, by speed and by a hash, and takes from the top of both.
_RELATED = """id IN (
    SELECT id FROM (
        SELECT id, device, min(
            row_number() OVER (PARTITION BY device, problem ORDER BY time_us / drift),
            row_number() OVER (PARTITION BY device, problem ORDER BY id * 2654435761 % 4294967296)) AS place
        FROM (
            SELECT * FROM trials WHERE +problem IN (SELECT id FROM problems WHERE operator = ?)
            AND stage = 'search' AND status = 'ok' AND time_us > 0 ORDER BY id DESC LIMIT 20 * ?))
    ORDER BY place * (CASE WHEN device IN ({own}) THEN 1 ELSE 3 END), id DESC LIMIT ?)"""


class Record(NamedTuple):
    """A trial, with where and when it was taken."""

    run: str  # unique across files
    unix_ms: int
    trial: Trial


class Demand(NamedTuple):
    """How often a run's workload calls a problem, and the user's name for it."""

    operator: str
    key: Key
    calls: int
    name: str = ""


def default_results_path() -> Path:
    return data_folder() / "results.db"


class Store:
    """Every write is committed at once. Without `create`, the file must be there already."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self.path = Path(path)
        self._lock = threading.RLock()
        self._is_writing = False
        self._ids: dict[tuple[object, ...], int] = {}
        self._launched: set[object] = set()
        self._opened, self._waited_s = time.monotonic(), 0.0
        self._devices: dict[int, Identity] = {}
        self._problems: dict[int, tuple[str, Key]] = {}
        self._configs: dict[int, tuple[Config, str]] = {}
        if not create and not self.path.exists():
            raise ResultsError(f"{self.path}: there is no such results file")
        with self._using():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = schema.connect(self.path, create)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._is_writing:
                schema.finish_writing(self._db)
            self._db.close()

    def start_run(self, workload: Iterable[Demand] = ()) -> int:
        with self._using(to_write=True):
            run = self._insert("runs", name=uuid.uuid4().hex[:12])
            # SQLite's integers end at 2^63, and it turns a float that is whole and fits into one.
            rows = [(run, self._problem(d.operator, d.key), float(d.calls), _text(d.name)) for d in workload]
            if rows:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    self._db.execute(schema.CREATE_DEMANDS)
                    self._db.executemany("INSERT INTO demands VALUES (NULL, ?, ?, ?, ?)", rows)
            return run

    def add(self, run: int, trial: Trial) -> int:
        """Gives the trial's id."""
        with self._using(to_write=True):
            row = self._row(trial)
            is_first_launch = trial.status is Status.STARTED and row["config"] not in self._launched
            self._launched.add(row["config"])
            with self._reaching_disk() if is_first_launch else nullcontext():
                return self._insert("trials", run=run, unix_ms=time.time_ns() // 1_000_000, **row)

    def update(self, trial_id: int, trial: Trial) -> None:
        """Replaces a started trial by its outcome."""
        with self._using(to_write=True):
            row = self._row(trial)
            columns = ", ".join(f"{name} = ?" for name in row)
            self._db.execute(f"UPDATE trials SET {columns} WHERE id = ?", (*row.values(), trial_id))

    def discard(self, trial_id: int) -> None:
        """Forgets a started trial that was interrupted through no fault of its own."""
        with self._using(to_write=True):
            self._db.execute("DELETE FROM trials WHERE id = ? AND status = 'started'", (trial_id,))

    def trials(self, device: Identity, operator: str, key: Key) -> list[Trial]:
        """One problem's trials on this device under any driver, oldest first."""
        with self._using():
            devices = self._ids_of(device)
            problems = ",".join(str(n) for n, known in self._problems.items() if known == (operator, key))
            return self._select(f"problem IN ({problems}) AND device IN ({devices})")

    def faulty(self, device: Identity, operator: str) -> set[tuple[Config, str]]:
        """The configurations, with their versions, that showed a fault on any problem."""
        with self._using():
            faults = self._select(f"{schema.IS_FAULT} AND device IN ({self._ids_of(device)})")
        return {(trial.config, trial.version) for trial in faults if trial.operator == operator}

    def related(self, device: Identity, operator: str, most: int) -> list[Trial]:
        """Recent timings of any problem and device: each problem's best and as many others at random."""
        most = max(most, 0)
        with self._using():
            return self._select(_RELATED.format(own=self._ids_of(device)), (operator, most, most))

    def records(self, since_run: int = 0) -> list[Record]:
        """The trials from that run on, and every fault, oldest first."""
        with self._using():
            return self._records(f"run >= ? OR {schema.IS_FAULT}", (since_run,))

    def workloads(self) -> dict[str, list[Demand]]:
        """What each run was asked to tune, by the run's name."""
        found: dict[str, list[Demand]] = {}
        query = "SELECT r.name, problem, count, d.name FROM demands d JOIN runs r ON r.id = run ORDER BY d.id"
        with self._using(), self._snapshot():
            if self._db.execute("PRAGMA table_info(demands)").fetchall():
                for run, problem, count, name in self._db.execute(query):
                    found.setdefault(run, []).append(Demand(*self._problems[problem], int(count), str(name)))
        return found

    def first_run_within(self, trials: int) -> int:
        """The run from which on the file holds about this many trials at most."""
        with self._using():
            query = "SELECT run FROM trials ORDER BY id DESC LIMIT 1 OFFSET ?"
            return next((run + 1 for (run,) in self._db.execute(query, (trials,)).fetchall()), 0)

    @contextmanager
    def _using(self, to_write: bool = False) -> Iterator[None]:
        with self._lock:
            try:
                if to_write and not self._is_writing:
                    schema.start_writing(self._db)
                    self._db.execute("PRAGMA synchronous = NORMAL")
                    self._is_writing = True
                yield
            except sqlite3.Error as error:
                raise schema.explain(self.path, error) from None
            except OSError as error:
                raise ResultsError(f"{self.path} cannot be opened: {error}") from None

    @contextmanager
    def _reaching_disk(self) -> Iterator[None]:
        """A first launch may take the host down. Only a commit that waits for the disk outlives that."""
        start = time.monotonic()
        if self._waited_s < _FREE_WAIT_S + _WAITING_SHARE * (start - self._opened):
            self._db.execute("PRAGMA synchronous = FULL")
        yield
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._waited_s += time.monotonic() - start

    def _row(self, trial: Trial) -> dict[str, object]:
        parameters = trial.config.parameters
        family = self._intern(
            "families", name=trial.config.family, version=trial.version, parameters=_json(list(parameters))
        )
        identity = {name: getattr(trial.device, name) for name in Identity.__match_args__}
        return {
            "device": self._intern("devices", **identity),
            "problem": self._problem(trial.operator, trial.key),
            "config": self._intern("configs", family=family, settings=_json(list(parameters.values()))),
            "stage": str(trial.stage),
            "status": str(trial.status),
            "time_us": None if trial.time_us is None else float(trial.time_us),
            "noise": None if trial.noise is None else float(trial.noise),
            "drift": float(trial.drift),
            "is_default": bool(trial.is_default),
            "round": int(trial.round),
            "message": _text(trial.message),
        }

    def _problem(self, operator: str, key: Key) -> int:
        return self._intern("problems", operator=operator, key=_json(key))

    def _insert(self, table: str, /, **row: object) -> int:
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._db.execute(statement, tuple(row.values())).lastrowid or 0

    def _intern(self, table: str, /, **row: object) -> int:
        """The id of the row with these values, which is added if no process has yet."""
        if (known := (table, *row.values())) not in self._ids:
            with suppress(sqlite3.IntegrityError):
                self._insert(table, **row)
            query = f"SELECT id FROM {table} WHERE {' AND '.join(f'{name} = ?' for name in row)}"
            [(self._ids[known],)] = self._db.execute(query, tuple(row.values()))
        return self._ids[known]

    def _ids_of(self, device: Identity) -> str:
        self._read_names()
        return ",".join(str(n) for n, known in self._devices.items() if known.key == device.key)

    def _select(self, condition: str, arguments: Sequence[object] = ()) -> list[Trial]:
        return [record.trial for record in self._records(condition, arguments)]

    def _records(self, condition: str, arguments: Sequence[object]) -> list[Record]:
        query = f"SELECT run, unix_ms, {_TRIAL_COLUMNS} FROM trials WHERE {condition} ORDER BY id"
        with self._snapshot():
            runs = dict(self._db.execute("SELECT id, name FROM runs"))
            rows = self._db.execute(query, arguments)
            return [Record(runs[row[0]], _checked_time(row[1]), self._trial(*row[2:])) for row in rows]

    def _trial(self, device: int, problem: int, config: int, stage: str, status: str, *rest: Any) -> Trial:
        time_us, noise, drift, is_default, round_, message = rest
        return Trial(
            self._devices[device],
            *self._problems[problem],
            *self._configs[config],
            _STAGES[stage],
            _STATUSES[status],
            time_us and float(time_us),
            noise and float(noise),
            float(drift),
            bool(is_default),
            int(round_),
            message,
        )

    def _read_names(self) -> None:
        """Catches up with the devices, problems and configurations that any process has added."""

        def after(known: dict[int, Any], query: str) -> sqlite3.Cursor:
            return self._db.execute(f"{query} > ? ORDER BY 1", (next(reversed(known), 0),))

        configs = "SELECT c.id, name, version, parameters, settings FROM configs c JOIN families f"
        with self._decoding():
            for n, *identity in after(self._devices, "SELECT * FROM devices WHERE id"):
                self._devices[n] = Identity(*identity)
            for n, operator, key in after(self._problems, "SELECT * FROM problems WHERE id"):
                self._problems[n] = operator, key_from_json(json.loads(key))
            for n, family, version, *lists in after(self._configs, f"{configs} ON f.id = family WHERE c.id"):
                parameters = dict(zip(*map(json.loads, lists), strict=True))
                self._configs[n] = Config(family, **parameters), version

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        """Reads see one state of the file, so that no row refers to a name not yet read."""
        with self._db, self._decoding():
            self._db.execute("BEGIN")
            self._read_names()
            yield

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except ResultsError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ResultsError(f"{self.path} is damaged: it holds a bad value ({error!r})") from None


def _checked_time(unix_ms: int) -> int:
    if not 0 <= unix_ms < 1 << 43:
        raise ValueError(f"{unix_ms} is no time of day")
    return unix_ms


def _text(text: str) -> str:
    return text[:_TEXT_CHARACTERS].encode(errors="replace").decode()


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
