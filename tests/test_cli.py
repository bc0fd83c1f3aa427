import csv
import subprocess
import sys

import optuna
import pytest
from commands import invoke, rows_of, store_race
from devices import DESKTOP_GPU, PHONE_GPU

from tuner.operators.matmul import MATMUL
from tuner.tables import read_table
from tuner.units import duration, seconds_in

SHAPE = "m=24,n=40,k=56"
PROBLEM = MATMUL.problem(m=24, n=40, k=56)

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def rivals(device):
    """The default and another valid configuration."""
    default = MATMUL.default(PROBLEM, device)
    return default, next(config for config in MATMUL.candidates(PROBLEM, device) if config != default)


@pytest.fixture
def results(device, rivals, tmp_path):
    store_race(
        tmp_path / "results.db", device.identity, MATMUL, PROBLEM, dict(zip(rivals, (9, 3), strict=True))
    )
    return tmp_path / "results.db"


def modules_after(program):
    listing = f"import sys\ntry:\n    {program}\nfinally:\n    print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())


def test_help_loads_no_heavy_library():
    loaded = modules_after("from tuner.cli.commands import app; app(['run', '--help'])")
    assert "tuner.cli.run" in loaded
    assert not loaded & {"numpy", "pyopencl", "pandas", "optuna"}


def test_ctrl_c_while_starting_ends_quietly():
    program = """
import sys
def interrupt(event, details):
    if event == "import" and details[0] == "typer":
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
from tuner.cli import main
main()"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")


def test_the_library_loads_nothing_of_the_tuning_side():
    loaded = modules_after("import tuner; [tuner.matmul, tuner.record, tuner.Operator]")
    assert "tuner.runtime.matmul" in loaded
    assert not loaded & {"tuner.workloads", "tuner.store", "tuner.search", "pandas", "rich", "typer"}


def test_devices_marks_the_one_in_use(device):
    assert [row["name"] for row in rows_of("devices") if row["in_use"]] == [device.identity.name]
    assert device.identity.name in invoke("devices").stdout


def test_workload_as_json():
    first, second = rows_of("workload", f"{SHAPE},adj_rhs=1,count=3", "--dtype", "f32,f16")
    expected = {
        "operator": "matmul",
        "batch": 1,
        "m": 24,
        "n": 40,
        "k": 56,
        "adj_lhs": 0,
        "adj_rhs": 1,
        "count": 3,
    }
    assert first.items() >= {**expected, "dtype": "f32"}.items()
    assert second["dtype"] == "f16"


def test_users_text_is_neither_markup_nor_a_terminal_command():
    assert r"[/red]:smile:\x1b[2J" in invoke("workload", f"{SHAPE},name=[/red]:smile:\x1b[2J").stdout
    assert "'[/bold]'" in invoke("workload", "m=[/bold],n=1,k=1", status=1).stderr


def test_what_is_skipped_or_ignored_is_said_on_stderr():
    outcome = invoke("workload", f"{SHAPE},dtype=f32", "m=0,n=1,k=1", "--dtype", "f16", "--json")
    assert "Skipped m=0,n=1,k=1: it has an empty tensor" in outcome.stderr
    assert "--dtype f16 changed nothing" in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run m=1,n=2", "k is missing"),
        ("run m=0,n=1,k=1", "there is no problem to tune"),
        ("run operator=mutmul,m=1", "did you mean matmul?"),
        ("run missing.csv", "missing.csv: there is no such file"),
        (f"run {SHAPE} --dtype f64", "there is no dtype 'f64'"),
        (f"run {SHAPE} --dim seq", "--dim is 'seq'"),
        (f"run {SHAPE} --budget soon", "the budget is 'soon'"),
        (f"run {SHAPE} --strategy luck", "luck"),
        (f"run {SHAPE} --families tilde", "tilde"),
        (f"run {SHAPE} --device abacus", "no OpenCL device is named 'abacus'"),
        (f"run {SHAPE} --operators missing.py", "missing.py"),
        (f"run {SHAPE} --table notes.txt/table.json", "cannot be written"),
        (f"run {SHAPE} --table notes.txt", "table notes.txt: it is truncated or not JSON"),
        (f"run {SHAPE} --results notes.txt", "notes.txt"),
        (f"run {SHAPE} --results both --table both", "two files"),
        (f"explain {SHAPE} --table missing.json", "missing.json"),
        (f"bench {SHAPE} --table notes.txt", "notes.txt"),
        ("verify notes.txt", "notes.txt"),
        ("compile missing.db", "missing.db"),
        ("report notes.txt", "notes.txt"),
        ("results", "--csv FILE or --optuna FILE"),
        (f"export {SHAPE} -o notes.txt", "cannot be written"),
    ],
)
def test_bad_input_is_named_before_any_work_and_nothing_is_lost(arguments, message, tmp_path):
    (tmp_path / "notes.txt").write_text("mine " * 100)
    assert message in invoke(*arguments.split(), status=1).stderr
    assert (tmp_path / "notes.txt").read_text() == "mine " * 100


def test_explain_says_what_from_where_and_why(results, rivals, device, tmp_path):
    assert rows_of("explain", SHAPE)[0]["source"] != "exact"  # a shipped table may predict it
    invoke("compile", results, "--table", "table.json")
    [row] = rows_of("explain", SHAPE, "--table", "table.json", "--source")
    assert (row["source"], row["table"]) == ("exact", str(tmp_path / "table.json"))
    assert row["config"] == {"family": rivals[1].family, **rivals[1].parameters}
    text = invoke("explain", SHAPE, "--table", "table.json", "--source").stdout
    for part in (str(device.identity), str(rivals[1]), row["reason"], " ".join(row["kernels"][0]["options"])):
        assert part in text


def test_compile_needs_a_folder_or_a_choice_for_two_devices(tmp_path):
    for device in (DESKTOP_GPU, PHONE_GPU):
        store_race(
            tmp_path / "two.db", device.identity, MATMUL, PROBLEM, {MATMUL.default(PROBLEM, device): 5}
        )
    assert "name a folder" in invoke("compile", "two.db", "--table", "one.json", status=1).stderr
    invoke("compile", "two.db", "--table", "one.json", "--device", "phone")
    assert read_table("one.json").device == PHONE_GPU.identity
    assert len({row["table"] for row in rows_of("compile", "two.db", "--table", "folder/")}) == 2


def test_results_go_to_csv_and_to_optuna(results, tmp_path):
    for _ in range(2):
        invoke("results", results, "--csv", "trials.csv", "--optuna", "studies.db")
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [float(row["time_us"]) for row in rows] == [9, 3, 9, 3]
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/studies.db")
    assert [trial.value for trial in study.trials] == [9, 3]
    assert "would be lost" in invoke("results", results, "--csv", results, status=1).stderr


@pytest.mark.parametrize("command", ["results --csv", "results --optuna", "report -o"])
def test_no_export_is_written_over_other_results(results, command, tmp_path):
    (other := tmp_path / "other.db").write_bytes(results.read_bytes())
    assert "holds results" in invoke(*command.split(), other, results, status=1).stderr
    assert other.read_bytes() == results.read_bytes()


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1.5M", 90), ("1h 30m", 5400), ("20", 20), (0.5, 0.5)]
)
def test_budgets(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-5", "nan", "inf", "10ms", "1h30", None])
def test_bad_budgets(text):
    with pytest.raises(ValueError, match="the budget is"):
        seconds_in(text)


def test_durations():
    assert [*map(duration, (0.1234, 999.6, 12345, 2.5e9, None))] == [
        "0.123 us",
        "1 ms",
        "12.3 ms",
        "2,500 s",
        "-",
    ]
