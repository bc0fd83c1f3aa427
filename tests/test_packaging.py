"""The package as others get it: a wheel, used from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CALL = """
import numpy as np, tuner
x = np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 7
op = tuner.MatMul(x, x)
assert (op(x, x) == x @ x).all()
print(op.choice.source, tuner.__file__)
"""


def python(*arguments, cwd, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Built from a copy, so that no leftover of an earlier build can stand in for a missing file."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in {"tuner", "kernels", "heuristics"} & {path.name for path in ROOT.iterdir()}:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", folder, "source", cwd=folder)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts and not path.name.startswith(".")}


def test_the_wheel_holds_every_module_kernel_and_table(unpacked):
    data = {name / path for name in ("kernels", "heuristics") for path in files_in(ROOT / name)}
    assert Path("kernels/matmul/direct.cl") in data
    assert files_in(unpacked / "tuner") == files_in(ROOT / "tuner") | data
    assert [path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"] == ["tuner"]


def test_the_wheel_does_the_main_job(unpacked, tmp_path):
    path = os.pathsep.join([str(unpacked), *filter(None, [os.environ.get("PYTHONPATH")])])
    place = {"cwd": tmp_path, "PYTHONPATH": path, "TUNER_HOME": str(tmp_path / "home")}
    run = python("-m", "tuner", "run", "m=48,n=48,k=48", "--budget", "12s", "--json", **place)
    assert [row["m"] for row in json.loads(run.stdout)] == [48]
    assert "no table" not in run.stderr
    assert python("-c", CALL, **place).stdout.split() == ["exact", str(unpacked / "tuner" / "__init__.py")]
