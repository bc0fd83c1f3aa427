import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyopencl.array as cla
import pytest
from devices import DESKTOP_GPU, WIDE_CPU

import tuner
from tuner.operators.loading import load_operators
from tuner.search.jobs import pickled

EXAMPLE = Path(__file__).parents[1] / "examples" / "softmax.py"
SOURCE = """
__kernel void decay(__global float *state, __global float *before, int count, float rate) {
    const int i = get_global_id(0);
    if (i < count) { before[i] = state[i]; state[i] = state[i] * rate + BUMP; }
}"""


@dataclass(frozen=True)
class State:
    count_of_cells: int
    rate: float = tuner.detail(0.5)


class Decay(tuner.Operator):
    name = "decay"
    problem_type = State
    families = (tuner.Family("flat", SOURCE, {"group": [4, 8]}, options=["-DBUMP=1"], run_time=["group"]),)

    def tensors(self, problem):
        shape = (problem.count_of_cells,)
        return {"state": tuner.Tensor(shape, "f32", "inout"), "before": tuner.Tensor(shape, "f32", "out")}

    def valid(self, problem, config, device):
        return config.group <= problem.count_of_cells

    def plan(self, problem, config, device):
        arguments = ["state", "before", np.int32(problem.count_of_cells), np.float32(problem.rate)]
        program = self.family(config).program(config)
        return tuner.Plan(
            [tuner.Launch(program, "decay", arguments, (problem.count_of_cells,), (config.group,))]
        )

    def reference(self, problem, inputs):
        return {"state": inputs["state"] * problem.rate + 1, "before": inputs["state"]}


def test_several_and_in_place_outputs(queue):
    decay, state = tuner.configure(Decay, count_of_cells=5, rate=2), np.arange(5, dtype=np.float32)
    updated, before = decay(state)
    assert updated is state
    assert (state.tolist(), before.tolist()) == ([1, 3, 5, 7, 9], [0, 1, 2, 3, 4])
    resident, before = cla.to_device(queue, state), cla.to_device(queue, before)
    decay(before=before, state=resident)
    assert (resident.get().tolist(), before.get().tolist()) == ([3, 7, 11, 15, 19], [1, 3, 5, 7, 9])


def test_bad_calls_are_refused(queue):
    decay, roomy = tuner.configure(Decay, count_of_cells=5), cla.to_device(queue, np.ones(10, np.float32))
    for arguments, named, error, message in [
        ([roomy[::2]], {}, ValueError, "state is a view with strides"),
        ([roomy[5:]], {}, ValueError, "state is a view with an offset"),
        ([roomy], {}, ValueError, r"state has shape \(10,\)"),
        ([roomy[:5], roomy[:5]], {}, ValueError, "overlaps"),
        ([], {}, TypeError, "state is missing"),
        ([roomy[:5]], {"state": roomy[:5]}, TypeError, "'state' is unknown or given twice"),
        ([None] * 3, {}, TypeError, "3 are given"),
    ]:
        with pytest.raises(error, match=message):
            decay(*arguments, **named)
    assert (roomy.get() == 1).all()


def test_looking_up_parameters_alone():
    choice = tuner.choose(Decay, count_of_cells=5)
    assert (choice.config.parameters, choice.source) == ({"group": 4}, "default")
    with pytest.raises(ValueError, match="no configuration of decay is valid"):
        tuner.choose(Decay, count_of_cells=3)
    with pytest.raises(ValueError, match="no field 'cells'"):
        tuner.choose(Decay, cells=3)


def test_the_default_group_is_a_cpus_vector_and_a_gpus_middle():
    [softmax] = load_operators(EXAMPLE)
    problem, cpu = softmax.problem(rows=4, columns=1000), replace(WIDE_CPU, vector_floats=8)
    assert [softmax.default(problem, device).group_size for device in (cpu, DESKTOP_GPU)] == [8, 32]


@pytest.mark.kernels
@pytest.mark.oclgrind
def test_the_example_is_a_softmax():
    [operator] = load_operators(EXAMPLE)
    x = np.random.default_rng(0).standard_normal((3, 37), np.float32) + np.float32(500)
    powers = np.exp(x.astype(np.float64))
    y = tuner.configure(operator, rows=3, columns=37)(x)
    np.testing.assert_allclose(y, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


def test_the_example_tunes_from_a_script_without_a_main_guard(home, tmp_path):
    script = tmp_path / "script.py"
    source = EXAMPLE.read_text(encoding="utf-8")
    script.write_text(source.replace('__name__ == "__main__"', "True"), encoding="utf-8")
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=False)
    assert ran.stdout.count("exact choice: by_row") == 1, ran.stderr
    assert "sums to 1.0000" in ran.stdout
    assert tuner.choose(*load_operators(EXAMPLE), rows=256, columns=1000).source == "exact"


def edited_example(tmp_path, old, new):
    source = EXAMPLE.read_text(encoding="utf-8")
    assert old in source
    (tmp_path / "mine.py").write_text(source.replace(old, new), encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("from dataclasses", "from __future__ import annotations\nfrom dataclasses"),
        ("import numpy", "lazy import numpy"),
    ],
)
def test_a_loaded_operator_travels_without_its_file(tmp_path, old, new):
    path = edited_example(tmp_path, old, new)
    [operator] = load_operators(path)
    path.unlink()
    copy = pickle.loads(pickled(operator))
    assert copy.tensors(copy.problem(rows="2", columns="3"))["y"].shape == (2, 3)
    assert copy.reference(None, {"x": np.zeros((1, 4))})["y"].tolist() == [[0.25] * 4]


def test_an_operator_file_may_import_the_modules_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour.py").write_text("NAME = 'from_next_door'")
    path = edited_example(tmp_path, 'name = "softmax"', "from neighbour import NAME as name")
    assert [operator.name for operator in load_operators(path)] == ["from_next_door"]


def test_what_was_found_wrong_is_not_served_and_the_way_out_is_named(home):
    class Misjudged(Decay):
        def reference(self, problem, inputs):
            return {"state": inputs["state"], "before": inputs["state"]}

    def skipped(operator):
        return tuner.tune((operator, {"count_of_cells": 64}), budget=40).devices[0].tasks[0].skipped

    assert "the last was wrong" in skipped(Misjudged)
    for look_up in (tuner.choose, tuner.configure):
        with pytest.raises(ValueError, match="failed a check while it was tuned"):
            look_up(Decay, count_of_cells=64)
    assert "-DREVISION=2" in skipped(Decay)

    class Revised(Decay):
        families = (replace(Decay.families[0], options=["-DBUMP=1", "-DREVISION=2"]),)

    assert not skipped(Revised)
    assert tuner.choose(Revised, count_of_cells=64).source == "exact"


def test_an_instance_stands_for_its_class(tmp_path):
    path = edited_example(
        tmp_path, "if __name__", "MINE = ALIAS = Softmax()\nMINE.name = 'mine'\nif __name__"
    )
    assert [operator.name for operator in load_operators(path)] == ["mine"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import tuner", "import tuner)", r"unmatched '\)'.*line \d+"),
        ("import tuner", "import tunr", r"line \d+: ModuleNotFoundError"),
        ("import tuner", "raise SystemExit", r"line \d+: SystemExit"),
        ("(tuner.Operator)", "", "defines no operator"),
        ('name = "softmax"', 'name = "add"', "which a built-in operator has"),
        ('name = "softmax"', "", "Softmax.name is None"),
        ("def reference", "def referee", "Softmax must define reference"),
        ("(frozen=True)", "", r"must be a @dataclass\(frozen=True\)"),
        ("    rows: int", "    count: int", "'count', but that name is reserved"),
        ("    rows: int", "    rows: list", "Rows.rows is"),
        ("]}),)", "]}))", "families must be a list"),
        ("if __name__", "A, B = Softmax(), Softmax()\nif __name__", "two operators are named 'softmax'"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"mine.py.*{message}"):
        load_operators(edited_example(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "shape = problem.rows",
            "shape = problem.rowz",
            r"tensors failed for Rows.*mine.py, line \d+: Attrib",
        ),
        ("np.int32(problem.columns)", "1 // 0", r"Softmax.plan failed .*line \d+: ZeroDivisionError"),
        ("np.int32(problem.columns)", "problem.columns", r"line \d+: TypeError: .* needs its C type"),
        ("return tuner.Plan(", "return (", "Softmax.plan gave a list, but must give a tuner.Plan"),
        ('tuner.Tensor(shape, "f32"),', "shape,", "Softmax.tensors gave .* must give"),
        ('"out")', '"output")', "y's role is 'output'"),
    ],
)
def test_a_fault_in_a_method_is_named(tmp_path, old, new, message):
    [operator] = load_operators(edited_example(tmp_path, old, new))
    with pytest.raises(ValueError, match=message):
        tuner.configure(operator, rows=4, columns=40)


def test_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.py cannot be read"):
        load_operators(tmp_path / "absent.py")
