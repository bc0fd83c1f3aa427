"""Runs the manual's Python blocks, and the `tuner` lines of its sh blocks, in the order of the page."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny_gpt2
from commands import invoke, rows_of
from typer.testing import CliRunner

from tuner.cli.commands import app
from tuner.cli.inputs import operators_in
from tuner.workloads import read_workload

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BUDGET = re.compile(r'(--budget[ =]|budget=")[\w.]+')


@pytest.fixture
def scratch(tmp_path, home, monkeypatch):
    for folder in ("examples", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(arguments):
    if arguments[0] != "run":
        invoke(*arguments)
    elif CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code:
        invoke(*arguments, "--budget", "40s")  # a busy machine may time nothing in a few seconds


def run_page(name):
    """Gives the variables that its Python leaves."""
    page, variables = BUDGET.sub(r"\g<1>5s", (ROOT / name).read_text(encoding="utf-8")), {}
    for block in BLOCK.finditer(page):
        language, code = block.groups()
        if language == "python":
            above = "\n" * page.count("\n", 0, block.start(2))  # so that a traceback has the page's lines
            exec(compile(above + code, ROOT / name, "exec"), variables)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("tuner "):
                    run_command(shlex.split(line, comments=True)[1:])
    return variables


def test_readme(scratch):
    assert run_page("README.md")["layer"].choice.source == "exact"


def test_tutorial(scratch):
    tiny_gpt2.save(scratch / "openai-community" / "gpt2")  # a folder goes before the hub's model of its name
    run_page("docs/tutorial.md")

    shipped = ["--operators", "examples/gpt2/operators.py", "--table", "gpt2-table.json"]
    tasks = read_workload("gpt2.csv", operators=operators_in([Path(shipped[1])])).tasks
    rows = zip(tasks, rows_of("explain", "gpt2.csv", *shipped), strict=True)
    tuned = {task.spelling: row for task, row in rows if row["source"] == "exact"}
    assert {Path(row["table"]).name for row in tuned.values()} >= {"gpt2-table.json"}
    report = (scratch / "report.html").read_text(encoding="utf-8")
    assert all(spelling in report for spelling in tuned)  # a slow compiler leaves some untuned
