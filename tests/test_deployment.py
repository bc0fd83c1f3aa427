"""A table is compiled here, and used by processes that have far less."""

import os
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tuner
from tuner.compiler import merge_trials
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL
from tuner.store import Stage, Status, Trial

CALL = """
import importlib.util, numpy as np, tuner
x = np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 7
for rows in (48, 40):
    op = tuner.MatMul(x[:rows], x)
    assert (op(x[:rows], x) == x[:rows] @ x).all()
    print(op.choice.source, op.choice.config)
print(*filter(importlib.util.find_spec, ["filelock", "ml_dtypes", "optuna", "pandas", "sklearn"]))
"""


@pytest.fixture(scope="module")
def shipped(tmp_path_factory, device):
    """A table, and what CALL prints if it is served from that."""
    problem = MATMUL.problem(m=48, n=48, k=48)
    default, *_, best = MATMUL.candidates(problem, device)[:3]
    trials = [
        Trial(
            device.identity,
            "matmul",
            key_of(problem),
            c,
            MATMUL.family(c).version,
            Stage.CONFIRM,
            Status.OK,
            t,
        )
        for c, t in ((default, 9.0), (best, 3.0))
    ]
    [table] = merge_trials(trials, tmp_path_factory.mktemp("tables"))
    return table, [f"exact {best}", f"predicted {best}"]


def call(python, folder, **variables):
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "TUNER_HOME", "PYTHONPATH"))
    }
    done = subprocess.run(
        [python, "-B", "-c", CALL], cwd=folder, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.splitlines()


def installed_with(name):
    """The top-level files and folders of a distribution and of those that it requires."""
    distribution = metadata.distribution(name)
    yield from {
        distribution.locate_file(file.parts[0]) for file in distribution.files if file.parts[0] != ".."
    }
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield from installed_with(requirement.name)


@pytest.mark.skipif(os.name != "posix", reason="links packages into a virtual environment")
def test_the_table_alone_serves_where_there_are_only_numpy_and_pyopencl(shipped, tmp_path):
    table, expected = shipped
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    for path in {*installed_with("pyopencl"), Path(tuner.__file__).parent}:
        (packages / path.name).symlink_to(path)
    (tmp_path / "home" / "tables").mkdir(parents=True)
    shutil.copy(table, tmp_path / "home" / "tables")
    assert call(tmp_path / "venv/bin/python", tmp_path, TUNER_HOME=str(tmp_path / "home")) == [*expected, ""]


@pytest.mark.skipif(os.name != "posix", reason="sets HOME")
def test_a_home_that_cannot_be_written_is_not_needed(shipped, tmp_path):
    table, expected = shipped
    (home := tmp_path / "home").touch()  # even root can make nothing below a file
    variables = {"HOME": str(home), "TUNER_TABLES": str(table), "POCL_CACHE_DIR": str(tmp_path / "driver")}
    variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")  # the packages may not be installed
    before = sorted(table.parent.iterdir())
    assert call(sys.executable, tmp_path, **variables)[:2] == expected
    assert {path.name for path in tmp_path.iterdir()} <= {"home", "driver"}
    assert sorted(table.parent.iterdir()) == before
