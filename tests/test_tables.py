import math
import os
import random
import shutil
import statistics
from dataclasses import replace

import pytest
from toy import GPU, TOY, Sizes, Toy, compiled, confirm, gpu, pick, save, search, tile, trial, tuned

import tuner
from tuner import Config, Family
from tuner.compiler import merge_trials, update_table
from tuner.operators.geometry import Cut, Geometry, Loop
from tuner.store import Stage
from tuner.tables import TableError, choices, read_table, table_timings, user_table_path
from tuner.tables.files import write_table

pytestmark = pytest.mark.usefixtures("home")
TILES, _draws = (1, 2, 4, 8, 16, 32), random.Random(0)
DRAWN = [Sizes(int(2 ** _draws.uniform(5, 9)), int(2 ** _draws.uniform(3, 9))) for _ in range(100)]


@pytest.fixture
def table(tmp_path):
    compiled(tmp_path / "table.json", tuned({1: 10, 2: 8, 4: 5, 32: 9}) + tuned({1: 90, 4: 40, 32: 20}, 2048))
    return tmp_path / "table.json"


def brief(choice):
    return choice.config, choice.source


def smooth_us(problem, size):
    return 10 * (1 + 0.15 * (math.log2(size) - math.log2(problem.m * problem.n) / 2 + 4) ** 2)


@pytest.fixture(scope="module")
def modelled(tmp_path_factory):
    """Forty shapes, each timed with its three best tiles and the default."""
    trials = []
    for problem in DRAWN[:40]:
        near_best = sorted(TILES, key=lambda size: smooth_us(problem, size))[:3]
        trials += tuned({size: smooth_us(problem, size) for size in (1, *near_best)}, problem)
    compiled(path := tmp_path_factory.mktemp("tables") / "table.json", trials)
    return path


def test_a_tuned_shape_is_exact_and_another_gets_its_neighbours_winner(table):
    exact, predicted = pick(64, table), pick(1500, table)
    assert (*brief(exact), exact.table, exact.verified) == (tile(4), "exact", table, True)
    assert brief(pick(100, table)) == (tile(4), "predicted")
    assert brief(predicted) == (tile(32), "predicted") and "m=2048,n=64" in predicted.reason


def test_a_long_time_is_explained_in_seconds(tmp_path):
    compiled(path := tmp_path / "table.json", tuned({1: 90e6, 4: 26.8e6}))
    assert pick(64, path).reason.endswith(": 26.8 s")


def test_candidates_are_ranked_valid_and_distinct(modelled):
    assert [brief(choice) for choice in choices(TOY, Sizes(7, 512), GPU, modelled)] == [
        *((tile(size), "predicted") for size in (4, 2)),
        (tile(1), "default"),
        (Config("plain", way="a"), "default"),
    ]


@pytest.mark.parametrize("value", [3, 4.0, True, "4 -Dx=y"])
def test_an_undeclared_value_never_reaches_a_plan(table, value):
    sound = read_table(table)
    entries = [entry._replace(config=tile(value)) for entry in sound.entries]
    write_table(replace(sound, entries=entries, models=[]), table)
    assert repr(brief(pick(64, table))) == repr((tile(1), "default"))


@pytest.mark.parametrize(
    ("problem", "source"),
    [
        pytest.param(Sizes(60_000), "predicted", id="near"),
        pytest.param(Sizes(70_000), "default", id="near, but with another default"),
        pytest.param(Sizes(60_000, n=1 << 10), "default", id="far"),
        pytest.param(Sizes(50_000, flipped=True), "default", id="another layout"),
    ],
)
def test_an_entry_serves_only_shapes_that_the_operator_treats_like_its_own(table, problem, source):
    compiled(table, tuned({1: 90, 32: 20}, 50_000))
    assert pick(problem, table).source == source


def test_a_model_from_sparse_timings_serves_unseen_shapes_and_knows_how_well(modelled):
    reached = [
        min(smooth_us(problem, size) for size in TILES)
        / smooth_us(problem, pick(problem, modelled).config.tile)
        for problem in DRAWN[40:]
    ]
    assert statistics.geometric_mean(reached) > 0.98 and min(reached) > 0.85
    [model] = read_table(modelled).models
    assert model.quality.mean == pytest.approx(statistics.geometric_mean(reached), abs=0.02)
    far = pick(Sizes(1 << 15, 1 << 15), modelled)
    assert far.source == "default" and "known to beat the default" in far.reason


def test_a_model_follows_whole_waves_and_parts_of_a_loop_also_on_a_sibling(tmp_path):
    class Split(Toy):
        class Rows(Geometry):
            loop = Loop("n", "parts")

            def cut(self, key, config):
                return Cut({"m": config.tile})

        geometry = Rows()

        def __init__(self):
            self.families = [Family("tiled", "", {"tile": (4, 5, 6, 7), "parts": (1, 2, 3)})]

    def time_us(problem, config, units):
        waves = math.ceil(math.ceil(problem.m / config.tile) * config.parts / units)
        return waves * (config.tile + 1) * problem.n / config.parts + 50 * (config.parts > 1)

    operator, draws, trials = Split(), random.Random(0), []
    configs = list(operator.families[0].configs())
    problems = [Sizes(draws.randrange(100, 3000), draws.randrange(50, 500)) for _ in range(70)]
    for problem in problems[:30]:
        trials += tuned({c: time_us(problem, c, 128) for c in configs}, problem, operator=operator)
    [table] = update_table([save(tmp_path / "r.db", trials)], tmp_path / "t.json", operators=[operator])
    for units in (128, 100):
        picks = {p: pick(p, table, gpu(compute_units=units), operator).config for p in problems[30:]}
        reached = [min(time_us(p, c, units) for c in configs) / time_us(p, picks[p], units) for p in picks]
        assert statistics.geometric_mean(reached) > 0.99


def test_a_kernel_does_not_win_where_it_was_never_timed(table):
    """A tile of 32 gains on the others as m grows, as far as it was timed."""
    times = {m: {1: m, 2: 0.8 * m} for m in range(40, 4000, 100)}
    times |= {m: {1: m, 2: 0.8 * m, 32: 5 * m**0.5} for m in range(40, 100, 6)}
    compiled(table, [t for m in times for t in tuned(times[m], m)])
    assert [pick(m, table).config.tile for m in (75, 3000)] == [32, 2]
    assert "model" in pick(3000, table).reason


def test_a_model_that_is_no_better_than_the_default_says_so_and_is_not_used(tmp_path):
    draws = random.Random(0)
    times = {m: dict.fromkeys(TILES, 20) | {1: 11, draws.choice(TILES): 10} for m in range(64, 2000, 64)}
    times = {m: each | dict.fromkeys(draws.sample(TILES[1:], 2), 10.5) for m, each in times.items()}
    [model] = compiled(
        table := tmp_path / "table.json", [t for m in times for t in tuned(times[m], m)]
    ).models
    assert model.quality.mean <= model.quality.default and model.quality.measured == 1
    assert "nearest shape" in pick(100, table).reason


def test_a_model_offers_each_kernel_that_led_once_and_no_other(tmp_path):
    trials = [t for m in range(200, 220) for t in tuned({1: 10, 4: 5, 8: 4.8 if m == 200 else 6, 16: 5.2}, m)]
    [model] = compiled(tmp_path / "table.json", trials).models
    assert [each.config for each in model.contenders] == [tile(4), tile(8)]


def test_a_model_outlives_a_smaller_run_and_is_verified_with_its_entries(modelled, tmp_path):
    table, new = shutil.copy(modelled, tmp_path), {"device": gpu(driver="2"), "operator": Toy(source="two")}
    [before] = read_table(table).models
    merge_trials([t for m in range(600, 620) for t in tuned({1: 10, 2: 5}, m)], table)
    assert read_table(table).models == [before] and not pick(100, table, **new).verified
    again = [confirm({e.config: e.time_us}, Sizes(**e.key), **new) for e in read_table(table).entries]
    merge_trials([t for trials in again for t in trials], table)
    assert pick(100, table, **new).verified and read_table(table).models[0].weights == before.weights


def test_a_prior_has_a_models_times_on_the_scale_of_each_entry(modelled, monkeypatch):
    monkeypatch.setenv("TUNER_TABLES", str(modelled))
    told = [(time_us, smooth_us(Sizes(**key), c.tile)) for key, c, time_us in table_timings(TOY, GPU)]
    assert len(told) > 120 and statistics.median(abs(math.log(one / true)) for one, true in told) < 0.1


def test_only_what_passed_a_ragged_check_serves_other_shapes(tmp_path):
    compiled(table := tmp_path / "table.json", search({1: 10, 16: 2}))
    assert [brief(pick(m, table)) for m in (64, 33)] == [(tile(16), "exact"), (tile(1), "default")]
    compiled(table, [*tuned({1: 10, 4: 5, 8: 5.5}, 128), trial(4, problem=129, stage=Stage.RAGGED)])
    assert [choice.config for choice in choices(TOY, Sizes(33), GPU, table)][:2] == [tile(4), tile(1)]
    trials = [t for m in range(200, 220) for t in tuned({1: 10, 4: 5, 8: 4.5}, m)]
    [model] = compiled(table, [*trials, trial(4, problem=129, stage=Stage.RAGGED)]).models
    assert tile(8) not in [each.config for each in model.contenders] and pick(221, table).config == tile(4)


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


def test_a_prior_has_times_of_one_device_for_each_problem():
    other = gpu(name="A GPU")
    merge_trials(tuned({1: 10, 4: 5}) + tuned({1: 99, 2: 50}, device=other) + tuned({8: 7}, 99, device=other))
    times = {(key["m"], config.tile): time_us for key, config, time_us in table_timings(TOY, GPU)}
    assert times == pytest.approx({(64, 4): 5, (99, 8): 7}, rel=1e-3)
