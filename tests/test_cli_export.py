import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import invoke, store_race

import tuner
from tuner.device import discovery, programs
from tuner.operators.matmul import MATMUL

EDITED = """
import dataclasses, numpy as np, tuner

@dataclasses.dataclass(frozen=True)
class Problem:
    size: int

class Shift(tuner.Operator):
    name, problem_type = "shift", Problem
    source = "kernel void shift(global float *x, global const float *by) { x[get_global_id(0)] += by[1]; }"
    families = [tuner.Family("plain", source, {"group": [1]})]

    def tensors(self, problem):
        return {"x": tuner.Tensor((problem.size,), "f32", "inout")}

    def plan(self, problem, config, device):
        program = tuner.Program(self.source, binary_edits=(("in no binary", ""),))
        launch = tuner.Launch(program, "shift", ["x", "by"], (problem.size,), (1,))
        return tuner.Plan([launch], constants={"by": np.float32([0, 2.5])})

    def reference(self, problem, inputs):
        return {"x": inputs["x"] + 2.5}

shift = Shift()
"""


@pytest.fixture(scope="module")
def run_plan(tmp_path_factory, device):
    """Runs a folder's one plan with the C example, on tensors given by name."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    program = tmp_path_factory.mktemp("c") / "run_plan"
    source = Path(__file__).parents[1] / "examples" / "run_plan.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", program, "-lOpenCL"], check=True)
    environment = dict(os.environ)
    if device.is_cpu and "Intel" in device.identity.platform and (library := discovery.intel_cpu_runtime()):
        environment["OCL_ICD_VENDORS"] = library  # the system's loader does not know of it

    def run(folder, **tensors):
        [listed] = json.loads((folder / "plans.json").read_text())
        for name, array in tensors.items():
            array.tofile(folder / f"{name}.bin")
        command = [program, listed["plan"], device.identity.name]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        return listed, (folder / listed["plan"]).read_text()

    return run


@pytest.mark.parametrize(("constant_rhs", "needs"), [(False, "scratch"), (True, "image")])
def test_a_c_program_runs_the_tables_choice(run_plan, device, home, tmp_path, constant_rhs, needs):
    problem = MATMUL.problem(m=33, n=70, k=600, constant_rhs=constant_rhs)
    default = MATMUL.default(problem, device)
    chosen = next(
        config
        for config in MATMUL.candidates(problem, device)
        for memory in MATMUL.plan(problem, config, device).workspace.values()
        if config != default and type(memory).__name__.lower() == needs
    )
    store_race(tmp_path / "results.db", device.identity, MATMUL, problem, {default: 9, chosen: 1})
    invoke("compile", tmp_path / "results.db")
    invoke("export", f"m=33,n=70,k=600,constant_rhs={constant_rhs}", "-o", tmp_path / "plans")

    rng = np.random.default_rng(0)
    lhs, rhs = (rng.integers(-3, 4, shape).astype(np.float32) for shape in ((33, 600), (600, 70)))
    listed, plan = run_plan(tmp_path / "plans", lhs=lhs, rhs=rhs)
    assert listed["source"] == "exact"
    assert f"\n{needs} " in plan
    np.testing.assert_array_equal(np.fromfile(tmp_path / "plans/out.bin", np.float32), (lhs @ rhs).ravel())


def test_a_plan_may_have_a_bias_and_an_activation(run_plan, home, tmp_path):
    invoke("export", "m=5,n=7,k=9", "--bias", "--activation", "relu", "-o", tmp_path)
    rng = np.random.default_rng(0)
    lhs, rhs, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in ((5, 9), (9, 7), 7))
    run_plan(tmp_path, lhs=lhs, rhs=rhs, bias=bias)
    expected = np.maximum(lhs @ rhs + bias, 0)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out.bin", np.float32), expected.ravel())


def test_a_program_with_an_edited_binary_is_exported_as_that_binary(run_plan, tmp_path):
    (tmp_path / "shift.py").write_text(EDITED)
    invoke("export", "operator=shift,size=3", "--operators", tmp_path / "shift.py", "-o", tmp_path / "plans")
    _, plan = run_plan(tmp_path / "plans", x=np.float32([1, 2, 3]))
    assert ".bin" in plan
    assert np.fromfile(tmp_path / "plans/x.bin", np.float32).tolist() == [3.5, 4.5, 5.5]


def test_a_call_compiles_nothing_after_building_ahead(home, monkeypatch):
    programs.build.cache_clear()
    invoke("build", "m=24,n=40,k=56,adj_rhs=1")
    invoke("build", "m=24,n=40,k=56,adj_rhs=1", "--bias", "--activation", "square")
    monkeypatch.setattr(programs, "_compile", lambda *_: pytest.fail("a program was compiled"))
    x = np.ones((40, 56), np.float32)
    assert (tuner.matmul(x[:24], x, adj_rhs=True) == 56).all()
    assert (tuner.matmul(x[:24], x, adj_rhs=True, bias=x[0, :40], activation="square") == 57**2).all()
