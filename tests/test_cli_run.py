"""The commands that use the device, for real."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from commands import invoke, rows_of, store_race
from devices import PHONE_GPU

import tuner
from tuner.cli import progress
from tuner.operators.loading import load_operators
from tuner.search import Progress, TaskResult
from tuner.workloads import read_workload

DOUBLING = """
import dataclasses, tuner

@dataclasses.dataclass(frozen=True)
class Problem:
    size: int

class Twice(tuner.Operator):
    name, problem_type = "twice", Problem
    source = "kernel void twice(global float *x) { x[get_global_id(0)] *= factor; }"
    families = [tuner.Family("plain", source, {"factor": [3, 2]})]

    def tensors(self, problem):
        return {"x": tuner.Tensor((problem.size,), "f32", "inout")}

    def plan(self, problem, config, device):
        program = self.family(config).program(config)
        return tuner.Plan([tuner.Launch(program, "twice", ["x"], (problem.size,), (1,))])

    def reference(self, problem, inputs):
        return {"x": inputs["x"] * 2}
"""
RIGHT, WRONG = tuner.Config("plain", factor=2), tuner.Config("plain", factor=3)
TWICE = "operator=twice,size=64"

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.py").write_text(DOUBLING)
    return load_operators("twice.py")[0]


def test_from_a_recording_to_a_tuned_call_in_a_new_process_and_a_report(tmp_path, device, home):
    x, w = np.ones((24, 56), np.float32), np.ones((40, 56), np.float32)
    with tuner.record(tmp_path / "calls.csv"):
        assert tuner.MatMul(x, w, adj_rhs=True).choice.source != "exact"
        for _ in range(17):
            tuner.matmul(x, w, adj_rhs=True)

    outcome = invoke("run", tmp_path / "calls.csv", "--budget", "6s", "--json")
    [row] = json.loads(outcome.stdout)
    assert (row["m"], row["n"], row["k"], row["count"]) == (24, 40, 56, 17)
    assert 0 < row["time_us"] <= row["default_us"]
    for part in (str(device.identity), "geometric mean", "Time, ", row["table"], str(home / "results.db")):
        assert part in outcome.stderr

    shapes = "*(tuner.TensorInfo((rows, 56), 'f32') for rows in (24, 40))"
    program = f"import tuner; print(tuner.MatMul({shapes}, adj_rhs=True).choice.source)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "exact"
    assert tuner.MatMul(x, w, adj_rhs=True).choice.source == "exact"
    assert "ok" in set(tuner.load_results().status)
    invoke("report", "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "geometric mean over 1 problem" in page
    assert '<td class="number">17</td>' in page and "run once" not in page


def test_tune_takes_a_users_operator_with_its_fields(twice, tmp_path):
    report = tuner.tune((type(twice), {"size": 64}), "1m", results="own.db", table="tables/")
    [result] = report.devices[0].tasks
    assert result.best == RIGHT
    assert [path.resolve().parent for path in report.tables] == [tmp_path / "tables"]
    assert "wrong" in set(tuner.load_results("own.db").status)


def test_an_exception_in_a_users_operator_is_named_with_its_line(twice, tmp_path):
    (tmp_path / "twice.py").write_text(f"{DOUBLING}\n    def work(self, problem):\n        return 1 / 0\n")
    message = invoke("run", TWICE, "--operators", "twice.py", status=1).stderr
    assert "twice.py, line 24" in message and "ZeroDivisionError: division by zero" in message


def test_bench_and_verify_catch_a_wrong_entry_which_is_then_not_served(twice, device):
    store_race("results.db", device.identity, twice, twice.problem(size=64), {RIGHT: 9, WRONG: 1})
    invoke("compile", "results.db")
    [row] = rows_of("bench", TWICE, "--operators", "twice.py", status=1)
    assert (row["source"], row["status"], row["time_us"]) == ("exact", "wrong", None)
    assert row["default_us"] > 0
    assert "1 of 1 entries" in invoke("verify", "--operators", "twice.py", status=1).stderr
    assert rows_of("explain", TWICE, "--operators", "twice.py")[0]["config"]["factor"] == 2


def test_verify_renews_a_table_from_an_older_driver(twice, device):
    older = replace(device.identity, driver="0.1")
    store_race("results.db", older, twice, twice.problem(size=64), {RIGHT: 9})
    invoke("compile", "results.db", "--table", "table.json")
    explain = ("explain", TWICE, "--operators", "twice.py", "--table", "table.json")
    assert not rows_of(*explain)[0]["verified"]
    assert "--operators" in invoke("verify", "table.json", status=1).stderr
    invoke("verify", "table.json", "--operators", "twice.py")
    [row] = rows_of(*explain)
    assert (row["source"], row["verified"]) == ("exact", True)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_live_on_a_terminal_and_otherwise_occasional(is_terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    [task] = read_workload("m=1,n=1,k=1,name=[/b]").tasks
    with progress.showing_progress() as show:
        for second in range(1, 61):
            result = TaskResult(task, default_us=6, best_us=2)
            show(Progress(PHONE_GPU.identity, "searching", second, 60, 7, 3, [result]))
    shown = capsys.readouterr().err
    assert "60 of 60 s, searching: 7 trials, 3 builds, up to 3.00x (unconfirmed)" in shown
    assert ("[/b] f32" in shown) if is_terminal else (len(shown.splitlines()) == 10)
