"""The results file's format, and how a connection to one is opened and closed. See docs/formats.md."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from tuner.store.trial import FAULTS

APPLICATION_ID = int.from_bytes(b"TUNR")
VERSION = 1
IS_FAULT = f"status IN ({', '.join(sorted(repr(str(status)) for status in FAULTS))})"

_PATIENCE_S = 60
_SCHEMA = (
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    """CREATE TABLE devices (
        id INTEGER PRIMARY KEY, platform TEXT NOT NULL, vendor TEXT NOT NULL, name TEXT NOT NULL,
        version TEXT NOT NULL, driver TEXT NOT NULL, compute_units INTEGER NOT NULL,
        architecture TEXT NOT NULL,
        UNIQUE (platform, vendor, name, version, driver, compute_units, architecture))""",
    """CREATE TABLE problems (
        id INTEGER PRIMARY KEY, operator TEXT NOT NULL, key TEXT NOT NULL, UNIQUE (operator, key))""",
    """CREATE TABLE families (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, version TEXT NOT NULL, parameters TEXT NOT NULL,
        UNIQUE (name, version, parameters))""",
    """CREATE TABLE configs (
        id INTEGER PRIMARY KEY, family INTEGER NOT NULL REFERENCES families, settings TEXT NOT NULL,
        UNIQUE (family, settings))""",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs, unix_ms INTEGER NOT NULL,
        device INTEGER NOT NULL REFERENCES devices, problem INTEGER NOT NULL REFERENCES problems,
        config INTEGER NOT NULL REFERENCES configs, stage TEXT NOT NULL, status TEXT NOT NULL,
        time_us REAL, noise REAL, drift REAL NOT NULL, is_default INTEGER NOT NULL, round INTEGER NOT NULL,
        message TEXT NOT NULL)""",
    "CREATE INDEX trials_by_problem ON trials (problem)",
    f"CREATE INDEX faults ON trials (problem) WHERE {IS_FAULT}",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
# Made by the first run that has a workload. Trials alone are a whole file.
CREATE_DEMANDS = """CREATE TABLE IF NOT EXISTS demands (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs,
    problem INTEGER NOT NULL REFERENCES problems, count INTEGER NOT NULL, name TEXT NOT NULL)"""


class ResultsError(ValueError):
    """A results file cannot be read or written. The message names it and the cause."""


def explain(path: Path, error: sqlite3.Error) -> ResultsError:
    causes = {
        sqlite3.SQLITE_NOTADB: "is not a tuner results file",
        sqlite3.SQLITE_CORRUPT: "is damaged or truncated",
        sqlite3.SQLITE_FULL: "cannot grow: the disk is full. The trials so far are kept",
        sqlite3.SQLITE_IOERR: "cannot be read or written; is the disk full? The trials so far are kept",
        sqlite3.SQLITE_READONLY: "is read-only, or its folder is",
        sqlite3.SQLITE_CANTOPEN: "cannot be opened: it must be a file in a folder that you may use",
        sqlite3.SQLITE_BUSY: f"has been locked by another program for {_PATIENCE_S} s",
    }
    return ResultsError(f"{path} {causes.get(_code(error), 'cannot be used')} ({error})")


def connect(path: Path, create: bool) -> sqlite3.Connection:
    """Changes nothing in a file that holds anything."""
    # Where no log can be made or found, SQLite reads a file that a writer left in log mode only if told so.
    frozen = not os.access(path.parent, os.W_OK) and not os.access(path, os.W_OK)
    frozen = frozen and not Path(f"{path.resolve()}-wal").exists()
    mode = "ro&immutable=1" if frozen else "rwc" if create else "rw"
    uri = f"{path.resolve().as_uri()}?mode={mode}"
    db = sqlite3.connect(uri, uri=True, timeout=_PATIENCE_S, isolation_level=None, check_same_thread=False)
    try:
        if create and _is_blank(db):
            _create(db, path)
        if _pragma(db, "application_id") != APPLICATION_ID:
            raise ResultsError(f"{path} is {'empty, ' if _is_blank(db) else ''}not a tuner results file")
        if (version := _pragma(db, "user_version")) != VERSION:
            raise ResultsError(f"{path} has format version {version}, but this tuner reads {VERSION}")
    except BaseException:
        db.close()
        raise
    return db


def start_writing(db: sqlite3.Connection) -> None:
    """Turns on the write-ahead log, with which a commit is one append and readers never wait."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            _is_blank(db)  # a read joins the log, which stops others from turning it off
            return
        except sqlite3.OperationalError as error:  # SQLite does not wait for this lock by itself
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def finish_writing(db: sqlite3.Connection) -> None:
    """The last writer folds the log into the file, which is then whole by itself."""
    with suppress(sqlite3.Error):
        db.execute("PRAGMA busy_timeout = 0")
        db.execute("PRAGMA journal_mode = DELETE").fetchall()


def _create(db: sqlite3.Connection, path: Path) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        # SQLite takes a file of one byte for an empty one.
        if _is_blank(db) and path.stat().st_size != 1:
            for statement in _SCHEMA:
                db.execute(statement)
        else:
            db.rollback()


def _is_blank(db: sqlite3.Connection) -> bool:
    return not _pragma(db, "schema_version") and not _pragma(db, "application_id")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    with closing(db.execute(f"PRAGMA {name}")) as cursor:
        return int(cursor.fetchone()[0])


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
