import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import GPU, Sizes, Toy, compiled, confirm, gpu, pick, save, search, tile, trial, tuned

from tuner import Config
from tuner.compiler import merge_trials, update_table, winner
from tuner.compiler.compiling import compile_table
from tuner.store import Record, Stage, Status
from tuner.tables import TableError, choices, read_table, user_table_path

PLAIN = Config("plain", way="b")
pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table.json"


@pytest.mark.parametrize(
    ("trials", "size", "confirmed"),
    [
        pytest.param(search({1: 10, 2: 3, 4: 6}) + confirm({1: 10, 2: 7, 4: 6}), 4, True, id="lucky sample"),
        pytest.param(
            confirm({1: 10, 2: 5}) + confirm({1: 10, 2: 7, 4: 6}, round=1), 4, True, id="later round"
        ),
        pytest.param(confirm({1: 10, 2: 5, 4: 6}) + confirm({1: 10, 2: 7, 4: 6}), 4, True, id="later run"),
        pytest.param(confirm({1: 10, 2: 9.5}, noise=0.1), 1, True, id="gain within the noise"),
        pytest.param(confirm({1: 10, 2: 9.5}), 2, True, id="gain beyond the noise"),
        pytest.param(search({1: 10, 2: 9.5}, noise=None), 1, False, id="single samples"),
        pytest.param(
            [*search({1: 10, 2: 8}), trial(4, 7.8, noise=None)], 2, False, id="one sample is doubted"
        ),
        pytest.param([*search({1: 10, 2: 8}), trial(4, 9.8, drift=1.4)], 4, False, id="the device slowed"),
        pytest.param(search({1: 10, 2: 0, 4: float("nan"), 8: -1}), 1, False, id="timer readings of nothing"),
        pytest.param([trial(1, status=Status.WRONG), trial(2, 20)], 2, False, id="wrong default"),
        pytest.param(search({1: 10, 2: 5}) + confirm({1: 10}), 2, False, id="round cut short"),
        pytest.param(search({1: 10, 2: 15}) + confirm({1: 10}), 1, True, id="lone finalist"),
        pytest.param(
            [*tuned({1: 10, 2: 5, 4: 6}), trial(2, stage=Stage.RAGGED, status=Status.WRONG)],
            4,
            True,
            id="ragged",
        ),
        pytest.param([*search({1: 10, 2: 5}), trial(2, status=Status.TIMED_OUT)], 1, False, id="hung later"),
        pytest.param([*search({1: 10, 2: 5}), trial(2, status=Status.STARTED)], 2, False, id="killed later"),
    ],
)
def test_the_winner(trials, size, confirmed):
    verdict = winner(trials)
    assert (verdict.config, verdict.confirmed) == (tile(size), confirmed)


def test_nothing_wins_without_a_timing_and_no_table_is_written(tmp_path, table):
    trials = [trial(1, status=Status.BUILD_FAILED)]
    assert winner(trials) is None
    assert update_table([save(tmp_path / "r.db", trials)], table) == [] and not table.exists()


def test_timings_of_an_older_driver_are_not_mixed_in(tmp_path, table):
    new = gpu(version="OpenCL 3.0 build 2")
    results = save(save(tmp_path / "r.db", tuned({1: 10, 2: 1})), tuned({1: 20, 4: 15}, device=new))
    update_table([results], table)
    [entry] = read_table(table).entries
    assert (entry.config, entry.time_us, entry.default_us) == (tile(4), 15, 20)
    assert tile(2) not in [choice.config for choice in choices(Toy(), Sizes(65), new, table)]


def test_a_changed_kernel_outdates_only_its_own_timings():
    changed = Toy(source="two")
    trials = tuned({1: 10, 2: 1, PLAIN: 6}) + search({1: 10, 4: 8}, operator=changed)
    assert winner(trials).config == PLAIN


def test_a_configuration_that_is_wrong_on_one_problem_is_served_for_none(table):
    compiled(table, tuned({1: 10, 2: 8, 16: 2}), [trial(16, problem=33, status=Status.WRONG)])
    for m in (33, 64, 65):
        assert tile(16) not in [choice.config for choice in choices(Toy(), Sizes(m), GPU, table)]


def test_a_wrong_default_is_remembered_until_its_kernel_changes(table):
    compiled(table, [trial(1, status=Status.WRONG)])
    assert pick(64, table).config == Config("plain", way="a")
    assert pick(64, table, operator=Toy(source="mended")).config == tile(1)


@pytest.mark.parametrize(
    ("again", "size"),
    [
        pytest.param(search({1: 10, 4: 7}), 2, id="interrupted"),
        pytest.param(search({1: 10, 2: 5, 4: 3}, noise=None), 2, id="interrupted after a lucky sample"),
        pytest.param(search({1: 10, 4: 7}, device=gpu(driver="2")), 2, id="interrupted on a new driver"),
        pytest.param(tuned({1: 10, 4: 7}), 2, id="gathered separately and worse"),
        pytest.param(tuned({1: 5, 4: 4}), 2, id="worse on a quicker day"),
        pytest.param(tuned({1: 20, 4: 6}), 4, id="better on a slower day"),
        pytest.param(tuned({1: 10, 2: 5, 4: 4.9}, noise=0.05), 2, id="within the noise"),
        pytest.param(tuned({1: 10, 2: 8}, noise=0.3), 2, id="a noisy round does not restore the default"),
        pytest.param(tuned({1: 10, 2: 5, 4: 4}), 4, id="better"),
        pytest.param(tuned({1: 10, 2: 11}), 1, id="now slower than the default"),
        pytest.param([trial(1, 10), trial(2, status=Status.LAUNCH_FAILED)], 1, id="now failing"),
    ],
)
def test_tuning_again_never_makes_a_table_slower(table, again, size):
    assert compiled(table, tuned({1: 10, 2: 5}), again).entries[0].config == tile(size)


@given(st.lists(st.sets(st.integers(2, 12), min_size=1), min_size=1, max_size=4), st.integers(0, 99))
def test_runs_merge_to_the_best_of_all_whether_compiled_together_or_in_any_order(runs, seed):
    records = [
        [Record(str(day), day, t) for t in tuned({size: 100 / size for size in (1, *sizes)})]
        for day, sizes in enumerate(runs)
    ]
    merged = None
    for run in random.Random(seed).sample(records, len(records)):
        merged = compile_table(run, merged)
    together = compile_table([record for run in records for record in run])
    assert merged.entries[0].config == together.entries[0].config == tile(max(map(max, runs)))


def test_older_results_compiled_later_do_not_undo_an_entry(tmp_path, table):
    older = save(tmp_path / "older.db", [*tuned({1: 10, 4: 7}), trial(2, status=Status.BUILD_FAILED)])
    merge_trials(tuned({1: 10, 2: 5}, device=gpu(driver="2")), table)
    merged = read_table(update_table([older], table)[0])
    assert (merged.entries[0].config, merged.device.driver) == (tile(2), "2")


def test_an_entry_that_left_its_parameters_range_gives_way_to_the_later_winner(table):
    narrowed = Toy(tiles=(1, 2, 4))
    compiled(table, tuned({1: 10, 32: 2}), tuned({1: 10, 4: 5}, operator=narrowed))
    choice = pick(64, table, operator=narrowed)
    assert (choice.config, choice.source, choice.verified) == (tile(4), "exact", True)


def test_entries_share_a_kernel_only_where_that_costs_under_one_percent(table):
    times = {32: {4: 5.0, 8: 6.0}, 64: {4: 5.03, 8: 5.0}, 128: {4: 5.1, 16: 5.0}}
    entries = compiled(table, [t for m in times for t in tuned({1: 10, **times[m]}, m)]).entries
    assert [(entry.config.tile, entry.time_us) for entry in entries] == [(4, 5.0), (4, 5.03), (16, 5.0)]


def test_merging_keeps_other_problems_and_operators_and_their_lines(table):
    other = [replace(t, operator="other") for t in tuned({1: 10, 2: 5})]
    compiled(table, tuned({1: 10, 2: 5}) + other)
    lines = [line.rstrip(",") for line in table.read_text().splitlines() if '"problem"' in line]
    assert len(compiled(table, tuned({1: 10, 32: 5}, 1024)).entries) == 3
    assert len(lines) == 2 and all(line in table.read_text() for line in lines)
    assert (pick(65, table).config, pick(1000, table).config) == (tile(2), tile(32))


def test_compiling_is_reproducible_and_changes_nothing_the_second_time(tmp_path):
    draws = random.Random(0)
    times = {m: {size: draws.uniform(5, 9) for size in draws.sample(range(1, 12), 6)} for m in range(40, 56)}
    results = save(tmp_path / "r.db", [t for m in times for t in tuned(times[m], m)])
    texts = [update_table([results], tmp_path / name)[0].read_text() for name in ("a.json", "a.json")]
    code = "import sys; from tuner.compiler import update_table; update_table(sys.argv[1:2], sys.argv[2])"
    subprocess.run([sys.executable, "-c", code, results, tmp_path / "b.json"], check=True)
    assert texts[0] == texts[1] == (tmp_path / "b.json").read_text()


def test_timing_its_entries_again_verifies_a_table(table):
    compiled(table, tuned({1: 10, 2: 5, 4: 6}) + tuned({1: 10, 8: 5}, 512))
    new = {"device": gpu(driver="2"), "operator": Toy(source="two")}
    merge_trials(confirm({1: 12, 2: 6}, **new), table)
    assert [pick(m, table, **new).verified for m in (64, 512, 65)] == [True, False, True]
    assert pick(600, table, **new).source == "default"  # its neighbour's kernel has changed
    merge_trials(confirm({8: 6}, 512, **new), table)
    assert [pick(m, table, **new).verified for m in (64, 512, 65)] == [True, True, True]
    after = read_table(table)
    assert [entry.time_us for entry in after.entries] == [6, 6] and after.device.driver == "2"


def test_each_device_gets_its_own_table(tmp_path, table):
    small = gpu(compute_units=8)
    results = save(tmp_path / "r.db", tuned({1: 10, 2: 5}) + tuned({1: 10, 4: 5}, device=small))
    assert update_table([results]) == [user_table_path(GPU.identity), user_table_path(small.identity)]
    assert (pick(64).config, pick(64, device=small).config) == (tile(2), tile(4))
    assert {path.parent.name for path in update_table([results], f"{tmp_path}/new/")} == {"new"}
    with pytest.raises(TableError, match="can hold one device"):
        update_table([results], table)
    update_table([results], table, small.identity)
    with pytest.raises(TableError, match=r"is for Desktop GPU \(Test, 8 compute units\), not"):
        update_table([results], table, GPU.identity)


def test_a_file_that_is_no_table_is_never_replaced(tmp_path):
    results = save(tmp_path / "r.db", tuned({1: 10, 2: 5}))
    before = results.read_bytes()
    with pytest.raises(TableError, match=r"r\.db"):
        update_table([results], results)
    assert results.read_bytes() == before


def test_four_processes_keep_the_union_though_one_dies_while_saving(table):
    code = """
import os, sys
from toy import Sizes, tuned
from tuner.compiler import merge_trials
first = int(sys.argv[2])
for m in range(first, first + 4):
    if m == 13:
        os.fsync = lambda file: os._exit(9)
    merge_trials(tuned({1: 10, 2: 5}, Sizes(m, dtype=str(m))), sys.argv[1])
"""
    children = [
        subprocess.Popen([sys.executable, "-c", code, table, str(first)], cwd=Path(__file__).parent)
        for first in (10, 20, 30, 40)
    ]
    assert [child.wait(timeout=120) for child in children] == [9, 0, 0, 0]
    found = {entry.key["m"] for entry in read_table(table).entries}
    assert found == {first + more for first in (10, 20, 30, 40) for more in range(4)} - {13}
