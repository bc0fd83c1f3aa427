"""Whole runs, with real processes and really faulty kernels."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from commands import store_race
from scaling import Scale, Size

from tuner.operators import Config
from tuner.search import campaign, compare, tune
from tuner.search.children import Child
from tuner.search.folders import BuildFolder
from tuner.store import Stage, Status, Store
from tuner.tables import choices, read_table

MANY = "Scale(['right', 'slow'], range(1, 257))"
SCRIPT = """
import sys; sys.path.insert(0, {tests!r})
import tuner
from scaling import Scale
from tuner.search import tune
tuner.queue()  # a process with a context of its own, and no main guard
{before}
report = tune([{operator}.task({n})], budget={budget}, strategy="random")
print("interrupted" if report.interrupted else "finished")
"""


def start(home, operator=MANY, n=1 << 16, budget=60, before=""):
    script = home.parent / f"run{n}.py"
    tests = str(Path(__file__).parent)
    script.write_text(SCRIPT.format(tests=tests, before=before, operator=operator, n=n, budget=budget))
    return psutil.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stored(home, stage=Stage.SEARCH):
    if not (home / "results.db").exists():
        return []
    with Store(home / "results.db") as store:
        return [record.trial for record in store.records() if record.trial.stage is stage]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and "resource_tracker" not in str(process.cmdline()):
                found.append(process)
    return found


@pytest.mark.cpu_only
def test_each_fault_costs_one_trial_and_is_not_tried_again(home, device):
    expected = {
        "wrong": Status.WRONG,  # the default
        "right": Status.OK,
        "past_the_end": Status.OUT_OF_BOUNDS,
        "crash": Status.CRASHED,
        "endless": Status.TIMED_OUT,
        "refused": Status.BUILD_FAILED,
        "compiler_crash": Status.BUILD_FAILED,
    }
    operator, before = Scale(list(expected)), alive(psutil.Process().children())
    for _ in range(2):
        [result] = tune([operator.task()], budget=40).devices[0].tasks
        assert sorted((t.config.kind, t.status) for t in stored(home)) == sorted(expected.items())
        assert (result.best.kind, result.default_us) == ("right", None)
        assert alive(psutil.Process().children()) == before
    choice = next(choices(operator, Size(4096), device))
    assert (choice.source, choice.config.kind) == ("exact", "right")


def test_a_winner_that_needs_whole_tiles_is_never_served(home, device):
    operator, seen = Scale(["slow", "whole_tiles"]), []
    report = tune([operator.task(), operator.task(1 << 45)], budget=40, on_progress=seen.append)
    tuned, huge = report.devices[0].tasks
    assert (tuned.best.kind, tuned.trials) == ("slow", 2)
    assert huge.skipped.startswith("too large")
    assert Status.WRONG in {trial.status for trial in stored(home, Stage.RAGGED)}
    assert {next(choices(operator, Size(n), device)).config.kind for n in (33, 4096)} == {"slow"}
    assert (seen[0].phase, seen[-1].phase, seen[-1].tasks[0]) == ("searching", "done", tuned)
    assert {"building", "checking", "timing", "sampling", "idle"} <= report.devices[0].seconds.keys()


@pytest.mark.cpu_only
def test_a_killed_run_leaves_no_child_and_repeats_nothing(home, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    run = start(home, "Scale(['right', 'endless'])", 4096, budget=300)
    wait_until(lambda: any(trial.config.kind == "endless" for trial in stored(home)))
    children, [builds] = run.children(recursive=True), temporary.glob("*-builds-*")
    BuildFolder().close()
    assert builds.exists()
    run.kill()
    wait_until(lambda: not alive(children), 10)
    run.communicate()
    tune([Scale(["right", "endless", "slow"]).task()], budget=40)
    found = [(trial.config.kind, trial.status) for trial in stored(home)]
    assert found == [("right", Status.OK), ("endless", Status.STARTED), ("slow", Status.OK)]
    assert not list(temporary.glob("*-builds-*"))


def test_the_callers_own_start_up_takes_at_most_half_of_the_budget(home):
    seen = []
    report = tune([Scale().task()], budget=1000, started=time.monotonic() - 900, on_progress=seen.append)
    assert 500 <= seen[0].elapsed < 900
    assert report.devices[0].tasks[0].confirmed


def test_a_run_compiles_only_as_much_history_as_it_has_time_for(home, device, monkeypatch):
    operator = Scale(["right", "slow", "wrong"])
    right, slow, wrong = operator.candidates(Size(64), device)
    for n, times in ((100, {right: 1.0, wrong: None}), (200, {right: 1.0, slow: 2.0})):
        store_race(home / "results.db", device.identity, operator, Size(n), times)
    monkeypatch.setattr(campaign, "_COMPILED_PER_S", 0)
    table = read_table(tune([operator.task(300)], budget=40).devices[0].table)
    assert [entry.key["n"] for entry in table.entries] == [300]
    assert [fault.config for fault in table.faults] == [wrong]
    with Store(home / "results.db") as store:
        count = len(store.records())
        assert [store.first_run_within(count - fewer) for fewer in (0, 1, 3, 4)] == [0, 2, 2, 3]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_killed_children_are_replaced_and_ctrl_c_leaves_a_table(home, device):
    run = start(home)
    wait_until(lambda: len(stored(home)) > 3)
    for child in alive(run.children()):
        child.kill()
    count = len(stored(home))
    wait_until(lambda: len(stored(home)) > count + 3)
    for process in (run, *alive(run.children())):
        process.send_signal(signal.SIGINT)
    assert run.communicate(timeout=30) == ("interrupted\n", "")
    assert {trial.status for trial in stored(home)} == {Status.OK}
    assert max(Counter(trial.config for trial in stored(home)).values()) == 1
    assert next(choices(Scale(["right", "slow"], range(1, 257)), Size(1 << 16), device)).source == "exact"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_does_not_reach_a_child_that_is_still_starting():
    child = Child(lambda receive, send: send(receive()))
    child.send("here")
    os.kill(child._process.pid, signal.SIGINT)
    assert wait_until(child.messages)[0] == "here"
    child.kill()


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_full_disk_is_a_clear_error_that_keeps_what_was_stored(home):
    # The store's log outgrows this, and PoCL's preprocessed source does not.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))"
    _, errors = start(home, n=4096, before=limit).communicate(timeout=60)
    assert f"ResultsError: {home / 'results.db'}" in errors.splitlines()[-1]
    assert Status.OK in {trial.status for trial in stored(home)}


def test_four_runs_share_one_store_and_one_table(home, device):
    sizes = [1000, 2000, 3000, 4000]
    runs = [start(home, "Scale(['slow', 'right'])", n) for n in sizes]
    assert [run.communicate(timeout=90) for run in runs] == [("finished\n", "")] * 4
    assert Counter(trial.key["n"] for trial in stored(home)) == dict.fromkeys(sizes, 2)
    assert {next(choices(Scale(["slow", "right"]), Size(n), device)).source for n in sizes} == {"exact"}


@pytest.mark.cpu_only
def test_compare_gives_every_configuration_a_result_and_stores_nothing(home):
    class Unreferenced(Scale):
        def reference(self, problem, inputs):
            return {}

    kinds = ["slow", "crash", "right", "wrong"]
    configs = [Config("plain", kind=kind, group=16) for kind in kinds]
    compared, broken = compare([Scale(kinds).task(), Unreferenced(kinds).task()], lambda *_: configs)
    assert [t.status for t in compared.trials] == [Status.OK, Status.CRASHED, Status.OK, Status.WRONG]
    assert "scale.reference must give" in broken.skipped
    assert not (home / "results.db").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"budget": 0}, "budget is 0"),
        ({"budget": float("nan")}, "budget is nan"),
        ({"budget": 5, "strategy": "best"}, "strategy is 'best'"),
        ({"budget": 5, "families": ["fancy"]}, "no family 'fancy'; this workload has plain"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(home, arguments, words):
    with pytest.raises(ValueError, match=words):
        tune([Scale().task()], **arguments)
    assert not home.exists()


def test_two_workers_share_the_work_and_losing_one_costs_only_its_trial(home):
    distributed = pytest.importorskip("distributed")
    operator, killed = Scale(["slow", "right"], range(1, 61)), []
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

        def lose_one(progress):
            if progress.trials >= 10 and not killed:
                assert all(alive(worker.children()) for worker in workers)
                killed.extend(workers[0].children())
                workers[0].kill()

        address = cluster.scheduler_address
        report = tune(
            [operator.task()], budget=90, scheduler=address, strategy="random", on_progress=lose_one
        )
        assert killed
        assert not alive([*killed, *workers[1].children()])
    trials = stored(home)
    assert len(trials) == len({trial.config for trial in trials}) == 120
    assert sum(trial.status is not Status.OK for trial in trials) <= 1
    [device] = report.devices
    assert device.tasks[0].confirmed
    assert device.table.exists()
