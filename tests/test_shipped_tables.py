"""The table in heuristics/, as the device that it is for would see it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from devices import DESKTOP_GPU

from tuner.compiler import winner
from tuner.grouping import grouped
from tuner.operators.matmul import MATMUL
from tuner.store import read_records
from tuner.tables import choices, read_table
from tuner.workloads import read_workload

ROOT = Path(__file__).parent.parent
TABLE = read_table(ROOT / "heuristics" / "nvidia-h100-80gb-hbm3-132cu.json")
RESULTS = [ROOT / "results" / name for name in ("h100.db", "h100-models.db")]
H100 = replace(DESKTOP_GPU, identity=TABLE.device)

pytestmark = pytest.mark.usefixtures("home")


def sources_of(tasks):
    return {next(choices(task.operator, task.problem, H100)).source for task in tasks}


def test_an_h100_finds_every_benchmark_shape_and_general_problem_unasked():
    shapes = read_workload([ROOT / "benchmarks" / "models.csv"], dtypes=["f32", "f16", "bf16"]).tasks
    assert sources_of([*shapes, *read_workload("general").tasks]) == {"exact"}


def test_its_models_serve_other_networks_shapes():
    tasks = read_workload([ROOT / "benchmarks" / "unseen.csv"], dtypes=["f32", "f16"]).tasks
    assert sources_of(tasks) == {"predicted"}


@pytest.mark.parametrize(("name", "compute_units"), [("NVIDIA H200", 132), ("NVIDIA H100 PCIe", 114)])
def test_other_hopper_gpus_take_it_as_a_siblings(name, compute_units):
    sibling = replace(H100, identity=replace(TABLE.device, name=name, compute_units=compute_units))
    choice = next(choices(MATMUL, MATMUL.problem(m=1024, n=1024, k=1024), sibling))
    assert (choice.source, choice.sibling, choice.verified) == ("predicted", True, False)


def test_its_entries_are_the_winners_of_the_shipped_results():
    trials = [record.trial for record in read_records(RESULTS)]
    by_problem = grouped(trials, lambda trial: (trial.operator, frozenset(trial.key.items())))
    for entry in TABLE.entries:
        best = winner(by_problem[entry.operator, frozenset(entry.key.items())], set())
        assert entry.time_us == pytest.approx(best.time_us, rel=0.011)  # entries may share a kernel within 1%


def test_its_results_compile_to_the_same_bytes_however_strings_hash(tmp_path):
    command = [sys.executable, "-m", "tuner", "compile", ROOT / "results" / "h100-portable.db", "--table"]
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([*command, tmp_path / f"{seed}.json"], env=environment, check=True)
    assert (tmp_path / "1.json").read_text() == (tmp_path / "2.json").read_text()
