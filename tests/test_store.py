import csv
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from toy import GPU, gpu, save, search, tile, trial

from tuner import Config
from tuner.store import (
    Demand,
    ResultsError,
    Stage,
    Status,
    Store,
    export_csv,
    load_results,
    read_records,
    read_workloads,
)

KEY = trial(1).key
posix_only = pytest.mark.skipif(os.name != "posix", reason="sets POSIX limits or permissions")


def python(code, *arguments):
    prelude = "import os, sys; from toy import *\n"
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True)


def stored(path):
    return [record.trial for record in read_records([path])]


def test_a_trial_comes_back_as_it_went_in(tmp_path):
    odd = replace(
        trial(4, 1 / 3, stage=Stage.CONFIRM, drift=1.25, round=3, message="naïve\n'log'"),
        key={"m": 2**40, "shape": (2, (3, 4)), "scale": 1.0, "flag": True, "name": "x"},
        config=Config("f", a=1, b=1.0, c=True, d="1"),
    )
    [back] = stored(save(tmp_path / "a #1?.db", [odd]))
    assert repr(back) == repr(odd)


def test_a_runs_workload_comes_back_and_a_file_that_had_none_takes_one(tmp_path):
    path = shutil.copy(Path(__file__).parent / "golden" / "results-v1.db", tmp_path / "r.db")
    before = stored(path)
    assert read_workloads([path]) == {}
    workload = [Demand("toy", KEY, 12, "naïve"), Demand("other", {"shape": (2, 3)}, 2**70)]
    with Store(path) as store:
        store.add(store.start_run(workload), trial(1, 5))
    assert repr(read_workloads([path])) == repr({read_records([path])[-1].run: workload})
    assert stored(path) == [*before, trial(1, 5)]


def test_trials_are_those_of_one_problem_and_device_under_any_driver(tmp_path):
    wanted = [trial(1, 5), trial(2, 4, device=gpu(driver="2"))]
    others = [trial(1, 5, 65), trial(1, 5, device=gpu(compute_units=8)), replace(wanted[0], operator="other")]
    with Store(save(tmp_path / "r.db", [wanted[0], *others, wanted[1]])) as store:
        assert store.trials(GPU.identity, "toy", dict(reversed(KEY.items()))) == wanted
        assert store.trials(gpu(name="New").identity, "toy", KEY) == []


def test_a_started_trial_is_updated_or_discarded_and_a_finished_one_stays(tmp_path):
    with Store(tmp_path / "r.db") as store:
        run = store.start_run()
        first, second = (store.add(run, trial(size, status=Status.STARTED)) for size in (1, 2))
        store.update(first, trial(1, 5))
        store.discard(first)
        store.discard(second)
        assert store.trials(GPU.identity, "toy", KEY) == [trial(1, 5)]


def test_faults_count_on_any_problem_but_only_for_their_device(tmp_path):
    trials = [
        trial(2, problem=33, status=Status.WRONG),
        trial(4, status=Status.OVER_LIMIT),
        trial(8, status=Status.CRASHED, device=gpu(name="Other")),
    ]
    with Store(save(tmp_path / "r.db", trials)) as store:
        assert store.faulty(GPU.identity, "toy") == {(tile(2), trials[0].version)}
        assert store.faulty(GPU.identity, "other") == set()


def test_related_trials_are_bounded_and_hold_each_problems_best(tmp_path):
    trials = [t for m in (8, 9, 10) for t in search({size: 100 - size for size in range(1, 41)}, m)]
    with Store(save(tmp_path / "r.db", [*trials, trial(2, status=Status.WRONG)])) as store:
        related = store.related(GPU.identity, "toy", 24)
    assert len(related) == 24
    assert {t.key["m"] for t in related if t.config == tile(40)} == {8, 9, 10}
    assert max(t.time_us for t in related) > 80


def test_four_processes_share_a_new_file_and_a_killed_one_keeps_its_trials(tmp_path):
    code = """
store = Store(sys.argv[1])
run = store.start_run()
for size in range(100):
    store.add(run, trial(size, 1.0, int(sys.argv[2])))
if sys.argv[2] == "0":
    store.add(run, trial(100, status=Status.STARTED))
    os._exit(0)
store.close()
"""
    for child in [python(code, tmp_path / "r.db", m) for m in range(4)]:
        child.communicate(timeout=60)
        assert child.returncode == 0
    found = {(t.key["m"], t.config.tile, t.status) for t in stored(tmp_path / "r.db")}
    assert found == {(m, size, "ok") for m in range(4) for size in range(100)} | {(64, 100, "started")}


def test_closing_leaves_one_compact_file_that_reading_does_not_change(tmp_path):
    trials = [trial(size, size / 7, m, drift=1.01) for m in range(30) for size in range(100)]
    path = save(tmp_path / "r.db", trials)
    before = path.read_bytes()
    assert stored(path) == trials
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    assert len(before) < 100 * len(trials)


@posix_only
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_read_only_file_reads_and_refuses_writes_clearly(journal):
    code = """
from tuner.store import ResultsError
if os.getuid() == 0:
    import urllib.request  # which pathlib imports late, from a folder that may be root's alone
    os.setuid(65534)
with Store(sys.argv[1]) as store:
    print(len(store.records()))
    try:
        store.start_run()
    except ResultsError as error:
        print(error)
"""
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder) / "r.db", [trial(1, 5)])
        with closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA journal_mode = {journal}")
        path.chmod(0o444)
        path.parent.chmod(0o555)
        assert python(code, path).communicate(timeout=60)[0].startswith(f"1\n{path} is read-only")


@posix_only
def test_a_full_disk_is_named_and_the_trials_so_far_are_kept(tmp_path):
    code = """
import itertools, resource
from tuner.store import ResultsError
with Store(sys.argv[1]) as store:
    run = store.start_run()
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    try:
        for count in range(10_000):
            store.add(run, trial(count, 1.0))
    except ResultsError as error:
        print(count, error)
"""
    count, message = python(code, tmp_path / "r.db").communicate(timeout=60)[0].split(maxsplit=1)
    assert "r.db" in message and "disk full" in message
    assert len(stored(tmp_path / "r.db")) == int(count) > 0


def spoil(statement):
    def run(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return run


def foreign_database(path):
    path.unlink()
    spoil("CREATE TABLE notes (text)")(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: path.write_text("m,n,k\n1,2,3\n" * 50), "not a tuner results file"),
        (lambda path: path.write_text("x"), "not a tuner results file"),
        (foreign_database, "not a tuner results file"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged or truncated"),
        (spoil("PRAGMA user_version = 2"), "format version 2"),
        (spoil("UPDATE trials SET status = 'fine'"), "damaged"),
        (spoil("UPDATE trials SET time_us = 'soon'"), "damaged"),
        (spoil("UPDATE trials SET unix_ms = 1e18"), "damaged"),
        (spoil("UPDATE problems SET key = '[1]'"), "damaged"),
        (spoil("DELETE FROM configs"), "damaged"),
    ],
)
def test_a_file_that_is_not_sound_is_refused_and_left_alone(tmp_path, change, cause):
    change(path := save(tmp_path / "r.db", [trial(1, 5)]))
    before = path.read_bytes()
    with pytest.raises(ResultsError, match=rf"r\.db .*{cause}"), Store(path) as store:
        store.records()
    assert path.read_bytes() == before


def test_reading_a_missing_file_or_a_folder_makes_nothing(tmp_path):
    with pytest.raises(ResultsError, match=r"typo\.db: there is no such"):
        load_results(tmp_path / "typo.db")
    with pytest.raises(ResultsError, match="must be a file"):
        load_results(tmp_path)
    assert not list(tmp_path.iterdir())


def test_files_merge_and_a_copied_run_counts_once(tmp_path):
    first = save(tmp_path / "a.db", [trial(1, 5)])
    second = save(shutil.copy(first, tmp_path / "b.db"), [trial(2, 4, 128)])
    frame = load_results(second, first)
    columns = ["operator", "m", "family", "tile", "status", "time_us", "device_name"]
    assert frame[columns].to_numpy().tolist() == [
        ["toy", 64, "tiled", 1, "ok", 5.0, "Desktop GPU"],
        ["toy", 128, "tiled", 2, "ok", 4.0, "Desktop GPU"],
    ]
    assert frame.run.nunique() == 2 and frame.timestamp.is_monotonic_increasing


def test_an_empty_file_gives_an_empty_frame(tmp_path):
    frame = load_results(save(tmp_path / "r.db", []))
    assert frame.empty and {"operator", "status", "time_us"} <= set(frame)


def test_a_name_that_is_taken_gets_a_prefix(tmp_path):
    clashing = replace(trial(1, 5), key={"status": 7, "n": 1}, config=Config("f", n=2, time_us=3))
    row = load_results(save(tmp_path / "r.db", [clashing])).iloc[0]
    names = ["status", "problem.status", "n", "config.n", "time_us", "config.time_us"]
    assert row[names].tolist() == ["ok", 7, 1, 2, 5, 3]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    hostile = replace(trial(1, 5, message="@SUM(1)"), operator="=1+1", key={"+a": " -2+3", "offset": -4})
    export_csv(load_results(save(tmp_path / "r.db", [hostile, trial(2, 4)])), tmp_path / "r.csv")
    row, plain = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert [row[name] for name in ("operator", "message", "'+a", "offset")] == [
        "'=1+1",
        "'@SUM(1)",
        "' -2+3",
        "-4",
    ]
    assert (plain["operator"], plain["m"], plain["offset"]) == ("toy", "64", "")
