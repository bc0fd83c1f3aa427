import math
import os
import random
import statistics
from dataclasses import replace

import pytest
from toy import GPU, TOY, Sizes, Toy, compiled, gpu, pick, search, tile, trial, tuned

import tuner
from tuner import Config
from tuner.compiler import merge_trials
from tuner.store import Stage
from tuner.tables import TableError, choices, read_table, table_timings, user_table_path
from tuner.tables.files import write_table
from tuner.tables.model import Quality

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def table(tmp_path):
    compiled(tmp_path / "table.json", tuned({1: 10, 2: 8, 4: 5, 32: 9}) + tuned({1: 90, 4: 40, 32: 20}, 2048))
    return tmp_path / "table.json"


def brief(choice):
    return choice.config, choice.source


def test_a_tuned_shape_is_exact_and_another_gets_its_neighbours_winner(table):
    exact, predicted = pick(64, table), pick(1500, table)
    assert (*brief(exact), exact.table, exact.verified) == (tile(4), "exact", table, True)
    assert brief(pick(100, table)) == (tile(4), "predicted")
    assert brief(predicted) == (tile(32), "predicted") and "m=2048,n=64" in predicted.reason


def test_candidates_are_ranked_valid_and_distinct(table):
    assert [brief(choice) for choice in choices(TOY, Sizes(3), GPU, table)] == [
        (tile(2), "predicted"),
        (tile(1), "predicted"),
        (Config("plain", way="a"), "default"),
    ]


@pytest.mark.parametrize("value", [3, 4.0, True, "4 -Dx=y"])
def test_an_undeclared_value_never_reaches_a_plan(table, value):
    sound = read_table(table)
    entries = [entry._replace(config=tile(value)) for entry in sound.entries]
    write_table(replace(sound, entries=entries, models=[]), table)
    assert repr(brief(pick(64, table))) == repr((tile(1), "default"))


def test_far_from_every_tuned_shape_a_prediction_needs_the_operators_consent(table):
    assert brief(pick(Sizes(2048, n=1 << 20), table)) == (tile(32), "predicted")
    far = list(choices(TOY, Sizes(1 << 20), GPU, table))
    assert brief(far[0]) == (tile(2), "default") and "unlike" in far[0].reason
    assert (tile(32), "predicted") in map(brief, far)


@pytest.mark.parametrize(("mean", "source"), [(0.95, "predicted"), (0.6, "default")])
def test_a_model_that_is_worse_than_the_default_serves_only_close_to_its_shapes(table, mean, source):
    compiled(table, tuned({1: 90, 32: 20}, 1 << 14))
    held = read_table(table)
    models = [replace(model, gain=1.5, quality=Quality(mean, mean, 1)) for model in held.models]
    write_table(replace(held, models=models), table)
    assert pick(2200, table).source == "predicted"
    assert pick(1 << 16, table).source == source


def test_an_untuned_kind_borrows_only_what_is_likely_better_than_its_default(table, tmp_path):
    borrowed = pick(Sizes(64, flipped=True), table)
    assert brief(borrowed) == (tile(4), "predicted") and "flipped=False" in borrowed.reason
    assert brief(pick(Sizes(64, dtype="f64"), table)) == (tile(2), "default")
    compiled(table, tuned({1: 10, 8: 5}, Sizes(64, dtype="f16")))
    assert pick(Sizes(64, dtype="f16", flipped=True), table).config == tile(8)
    compiled(slight := tmp_path / "slight.json", tuned({1: 10, 4: 9.5}))
    assert brief(pick(Sizes(64, flipped=True), slight)) == (tile(1), "default")


def test_a_model_from_sparse_timings_serves_unseen_shapes_and_knows_how_well(tmp_path):
    def time_us(problem, size):
        return 10 * (1 + 0.15 * (math.log2(size) - math.log2(problem.m * problem.n) / 2 + 4) ** 2)

    draws, sizes = random.Random(0), (1, 2, 4, 8, 16, 32)
    problems = [Sizes(int(2 ** draws.uniform(5, 9)), int(2 ** draws.uniform(3, 9))) for _ in range(100)]
    trials = []
    for problem in problems[:40]:
        near_best = sorted(sizes, key=lambda size: time_us(problem, size))[:3]
        trials += tuned({size: time_us(problem, size) for size in (1, *near_best)}, problem)
    [model] = compiled(table := tmp_path / "table.json", trials).models
    reached = [
        min(time_us(problem, size) for size in sizes) / time_us(problem, pick(problem, table).config.tile)
        for problem in problems[40:]
    ]
    assert statistics.geometric_mean(reached) > 0.98 and min(reached) > 0.85
    assert model.quality.mean == pytest.approx(statistics.geometric_mean(reached), abs=0.02)


def test_quality_is_low_where_shapes_say_nothing_of_each_other(tmp_path):
    draws, sizes = random.Random(0), (1, 2, 4, 8, 16, 32)
    times = {m: dict.fromkeys(sizes, 20) | {draws.choice(sizes): 10} for m in range(64, 2000, 64)}
    [model] = compiled(tmp_path / "table.json", [t for m in times for t in tuned(times[m], m)]).models
    assert model.quality.mean < 0.7 and model.quality[1:] == (0.5, 1)


def test_only_what_passed_a_ragged_check_serves_other_shapes(tmp_path):
    compiled(table := tmp_path / "table.json", search({1: 10, 16: 2}))
    assert [brief(pick(m, table)) for m in (64, 33)] == [(tile(16), "exact"), (tile(1), "default")]
    compiled(table, [*tuned({1: 10, 4: 5, 8: 5.5}, 128), trial(4, problem=129, stage=Stage.RAGGED)])
    assert [choice.config for choice in choices(TOY, Sizes(33), GPU, table)][:2] == [tile(4), tile(1)]


def test_a_new_driver_still_serves_unverified(table):
    for m in (64, 65):
        choice = pick(m, table, gpu(driver="2"))
        assert (choice.config, choice.verified) == (tile(4), False) and "driver" in choice.reason


def test_a_changed_kernel_marks_only_its_own_entries(table):
    compiled(table, tuned({1: 10, Config("plain", way="b"): 5}, 256))
    changed, same = (pick(m, table, operator=Toy(source="two")) for m in (64, 256))
    assert (*brief(changed), changed.verified) == (tile(4), "exact", False) and "kernel" in changed.reason
    assert (same.source, same.verified) == ("exact", True)


def test_a_sibling_is_a_labelled_fallback(tmp_path):
    compiled(table := tmp_path / "table.json", tuned({1: 10, 4: 5}, device=gpu(architecture="sm_90")))
    for sibling in (gpu(compute_units=8), gpu(name="Bigger GPU", architecture="sm_90")):
        choice = pick(64, table, sibling)
        assert (*brief(choice), choice.sibling, choice.verified) == (tile(4), "predicted", True, False)
        assert "sibling device Desktop GPU (Test, 128" in choice.reason
    assert pick(64, table, gpu(name="Older GPU", architecture="sm_80")).source == "default"


def test_an_unknown_device_gets_the_defaults_and_one_notice(caplog):
    merge_trials(tuned({1: 10, 4: 5}))
    assert [pick(m, device=gpu(name="Novel GPU")).source for m in (64, 65)] == ["default", "default"]
    assert len(caplog.messages) == 1 and "no table for Novel GPU" in caplog.messages[0]


def test_a_given_table_that_cannot_serve_does_not_pass_silently(table, tmp_path, caplog):
    assert pick(64, table, gpu(name="Novel GPU")).source == "default"
    assert all(part in caplog.text for part in (str(table), "Desktop GPU", "Novel GPU"))
    with pytest.raises(TableError, match=r"typo\.json.*No such file"):
        pick(64, tmp_path / "typo.json")
    with pytest.raises(TypeError, match="table is a dict"):
        pick(64, {})


def test_the_lookup_order(tmp_path, monkeypatch):
    shipped, listed, given = tmp_path / "package", tmp_path / "listed.json", tmp_path / "given.json"
    monkeypatch.setattr("tuner.tables.shelf.resources.files", lambda package: shipped)
    monkeypatch.setenv("TUNER_TABLES", f"{os.pathsep}{listed}")
    places = {given: (2, [64]), listed: (4, [64, 65]), None: (8, [64, 65, 66])}
    for place, (size, shapes) in (places | {f"{shipped}/heuristics/": (16, [64, 65, 66, 67, 900])}).items():
        merge_trials([t for m in shapes for t in tuned({1: 10, size: 5}, m)], place)
    assert [brief(pick(m)) for m in (65, 66, 67)] == [(tile(size), "exact") for size in (4, 8, 16)]
    assert [brief(pick(m)) for m in (70, 1000)] == [(tile(4), "predicted"), (tile(16), "predicted")]
    assert [brief(pick(m, given)) for m in (64, 65)] == [(tile(2), "exact"), (tile(2), "predicted")]


def test_a_bad_file_in_a_folder_is_reported_and_the_others_serve(caplog):
    merge_trials(tuned({1: 10, 4: 5}))
    user_table_path(GPU.identity).with_name("broken.json").write_text("{")
    assert pick(64).source == "exact"
    assert "broken.json: it is truncated" in caplog.text


def test_tables_are_read_once_until_they_are_reloaded(table):
    assert pick(64, table).source == "exact"
    table.unlink()
    assert pick(2048, table).source == "exact"
    tuner.reload_tables()
    with pytest.raises(TableError):
        pick(64, table)


def test_a_prior_has_measured_times_of_one_device_for_each_problem():
    other = gpu(name="A GPU")
    merge_trials(tuned({1: 10, 4: 5}) + tuned({1: 99, 2: 50}, device=other) + tuned({8: 7}, 99, device=other))
    times = {(key["m"], config.tile): time_us for key, config, time_us in table_timings(TOY, GPU)}
    assert times == pytest.approx({(64, 1): 10, (64, 4): 5, (99, 8): 7}, rel=1e-3)
