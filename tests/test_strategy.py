"""The search strategies, on made-up timings. No device is involved."""

import itertools
import json
import math
import runpy
import statistics
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

from tuner.operators.families import Config
from tuner.search.strategy import STRATEGIES, Observation, Search, Space, export_study
from tuner.search.strategy.process import Kernel, Points, Process

POWERS = (1, 2, 4, 8, 16, 32)
TWELVE = [Config("a", x=x, mode=mode) for x in (1, 2, 4, 8) for mode in ("row", "column")] + [
    Config("b", x=x, ratio=ratio) for x in (0, 3) for ratio in (-0.5, 1.5)
]
LARGE = [Config("wide", x=x, y=y, z=z, w=w) for x, y, z, w in itertools.product(POWERS, repeat=4)]
NARROW = [Config("narrow", depth=depth) for depth in POWERS]
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def space_of(configs, size=64, seeds=(), group="op"):
    return Space(group, {"m": size, "dtype": "f32"}, configs, np.empty((len(configs), 0)), seeds)


def bowl(config, centre=(4, 16, 2, 8)):
    """Takes 10 us at the centre, and at least 15% longer anywhere else."""
    steps = [math.log2(value / best) for value, best in zip(vars(config).values(), centre, strict=True)]
    return 10 * (1 + 0.15 * sum(step**2 for step in steps))


def drain(search, name, time_of=lambda config: 1.0 + config.x):
    proposed = []
    while proposal := search.ask(name):
        search.tell(proposal, time_of(proposal.config))
        proposed.append(proposal.config)
    return proposed


def trials_to_best(search, name="p", time_of=bowl, best=10):
    for count in itertools.count(1):
        proposal = search.ask(name)
        search.tell(proposal, time_us := time_of(proposal.config))
        if time_us == best:
            return count
    raise AssertionError


def median_trials(prepare=lambda search: None, configs=LARGE, **objective):
    counts = []
    for seed in range(3):
        search = Search(seed=seed)
        prepare(search)
        search.add("p", space_of(configs))
        counts.append(trials_to_best(search, **objective))
    return statistics.median(counts)


@every_strategy
def test_twelve_configurations_give_twelve_trials_and_a_clean_stop(strategy):
    search = Search(strategy)
    search.add("p", space_of([*TWELVE, TWELVE[0]]))
    assert search.remaining("p") == 12
    assert sorted(map(str, drain(search, "p"))) == sorted(map(str, TWELVE))
    assert [search.ask("p") for _ in range(38)] == [None] * 38
    assert (search.remaining("p"), search.headroom("p")) == (0, 0)
    assert sorted(t.value for t in search.study("p").trials) == sorted(1.0 + c.x for c in TWELVE)


@every_strategy
def test_resumes_in_a_space_that_has_changed(strategy):
    gone = [Config("a", x=64, mode="row"), Config("a", x=1), Config("old", q=1)]
    history = [Observation(config, 0.5) for config in gone]
    history += [Observation(TWELVE[0], 3.0), Observation(TWELVE[0], 2.0), Observation(TWELVE[1], None)]
    search = Search(strategy)
    search.add("p", space_of(TWELVE), history)
    assert search.study("p").best_value == 2.0
    assert sorted(map(str, drain(search, "p"))) == sorted(map(str, TWELVE[2:]))


@every_strategy
def test_a_long_history_is_never_repeated_though_the_study_holds_a_digest(strategy):
    search = Search(strategy)
    search.add("p", space_of(LARGE), [Observation(config, bowl(config)) for config in LARGE[5:]])
    assert len(search.study("p").trials) == 200
    assert search.study("p").best_value == 10
    assert set(drain(search, "p", bowl)) == set(LARGE[:5])


@every_strategy
@pytest.mark.parametrize("count", [0, 1, 12])
@pytest.mark.parametrize("reading", [None, 0.0, -1.0, math.nan, math.inf])
def test_failures_and_impossible_readings_never_win(strategy, count, reading):
    search = Search(strategy)
    search.add("p", space_of(TWELVE[:count]))
    assert len(drain(search, "p", lambda config: reading)) == count
    assert [t.state for t in search.study("p").trials] == [optuna.trial.TrialState.FAIL] * count


@every_strategy
def test_seeds_come_first_and_in_order(strategy):
    search = Search(strategy)
    search.add("p", space_of(TWELVE, seeds=[TWELVE[9], Config("old"), TWELVE[3], TWELVE[9]]))
    assert drain(search, "p")[:2] == [TWELVE[9], TWELVE[3]]


@every_strategy
def test_any_interleaving_measures_each_configuration_once(strategy):
    rng, search = np.random.default_rng(1), Search(strategy)
    configs = TWELVE + LARGE[::40]
    pending, measured, names = [], [], []
    for step in range(900):
        if step in (0, 20, 150):
            names.append(f"p{step}")
            search.add(names[-1], space_of(configs, size=step, seeds=configs[-2:]))
        if step == 60:
            search.add_prior("other", space_of(TWELVE), [Observation(c, 9.0 - c.x) for c in TWELVE])
        name = names[rng.integers(len(names))]
        assert 0 <= search.headroom(name) <= 1
        if rng.random() < 0.55:
            among = (lambda config: config.x < 4) if rng.random() < 0.5 else None
            free = search.remaining(name)
            if proposal := search.ask(name, among):
                assert among is None or among(proposal.config)
                assert (name, proposal.config) not in measured + [(p.name, p.config) for p in pending]
                pending.append(proposal)
            else:
                assert among or not free
        elif pending:
            proposal = pending.pop(rng.integers(len(pending)))
            if rng.random() < 0.2:
                search.withdraw(proposal)
            else:
                search.tell(proposal, None if rng.random() < 0.1 else rng.uniform(1, 100))
                measured.append((proposal.name, proposal.config))
    for proposal in pending:
        search.withdraw(proposal)
    measured += [(name, config) for name in names for config in drain(search, name)]
    assert len(measured) == len(set(measured)) == 3 * len(configs)


@every_strategy
def test_among_sees_only_a_few_hundred_and_a_refusal_makes_no_trial(strategy):
    search, shown = Search(strategy), []
    search.add("p", space_of(LARGE), [Observation(config, bowl(config)) for config in LARGE[::100]])
    trials = len(search.study("p").trials)
    assert search.ask("p", shown.append) is None
    assert 100 <= len(shown) <= 500
    assert len(search.study("p").trials) == trials


@every_strategy
def test_a_seed_fixes_the_search(strategy):
    def proposals():
        search = Search(strategy, seed=7)
        search.add("p", space_of(LARGE[::50]))
        return drain(search, "p", bowl)

    assert proposals() == proposals()


def test_misuse_is_named():
    with pytest.raises(ValueError, match="'grid', but must be one of model, tpe"):
        Search("grid")
    with pytest.raises(ValueError, match="must have 12 rows"):
        Space("op", {}, TWELVE, np.zeros((3, 2)))
    search = Search()
    search.add("p", space_of(TWELVE))
    with pytest.raises(ValueError, match="already has a problem called 'p'"):
        search.add("p", space_of(TWELVE))
    with pytest.raises(ValueError, match="no problem called 'q'"):
        search.ask("q")
    search.tell(proposal := search.ask("p"), 1.0)
    with pytest.raises(ValueError, match="not pending"):
        search.withdraw(proposal)
    assert search.remaining("p") == 11


def test_the_model_finds_one_configuration_in_1296_quickly():
    assert median_trials() <= 40


def test_a_small_family_that_starts_badly_is_still_explored():
    def time_of(config):
        return (
            bowl(config) if config.family == "wide" else 5 if config.depth == 32 else 60 / config.depth**0.2
        )

    assert median_trials(configs=LARGE + NARROW, time_of=time_of, best=5) <= 130


def test_a_prior_leads_to_the_best_and_is_not_counted_as_measured():
    def prepare(search):
        search.add_prior("twin", space_of(LARGE), [Observation(c, 3 * bowl(c)) for c in LARGE])

    assert median_trials(prepare) == 1


def test_a_misleading_prior_is_overruled():
    def prepare(search):
        search.add_prior("odd", space_of(LARGE), [Observation(c, bowl(c, (32, 1, 32, 1))) for c in LARGE])

    assert median_trials(prepare) <= 60


@pytest.mark.parametrize(("group", "taught"), [("op", True), ("another operator", False)])
def test_problems_of_one_group_teach_each_other(group, taught):
    def prepare(search):
        search.add("q", space_of(LARGE, 128, group=group), [Observation(c, 50 * bowl(c)) for c in LARGE])

    assert (median_trials(prepare) <= 5) == taught


def test_headroom_falls_as_a_problem_is_solved():
    search = Search()
    search.add("p", space_of(LARGE))
    headrooms = [search.headroom("p")]
    for _ in range(80):
        proposal = search.ask("p")
        search.tell(proposal, bowl(proposal.config))
        headrooms.append(search.headroom("p"))
    assert 1 == headrooms[0] > headrooms[8] > 0.05 > headrooms[80] > 0


def test_hopeless_configurations_are_not_measured_just_because_they_are_built():
    search = Search()
    search.add("p", space_of(LARGE), [Observation(c, bowl(c)) for c in LARGE if c != LARGE[0]])
    assert search.ask("p", lambda config: True) is None
    assert search.ask("p").config == LARGE[0]


def test_updating_the_process_equals_starting_again():
    rng = np.random.default_rng(0)
    pool = Points(*(rng.random(shape, np.float32) for shape in [(50, 3), (50, 2), 50]))
    kernel, values = Kernel(np.array([1.0, 3.0, 0.5]), 0.1, 0.01), rng.random(20)
    updated = Process(kernel, pool, np.arange(5), room=15)
    for position in range(5, 20):
        updated.observe(position)
    fresh = Process(kernel, pool, np.arange(20), room=0)
    np.testing.assert_allclose(updated.variance, fresh.variance, atol=1e-4)
    np.testing.assert_allclose(
        updated.mean(values), kernel.mean(pool.take(slice(20)), values, pool), atol=1e-3
    )


def test_an_export_has_real_values_and_can_be_repeated_as_the_space_grows(tmp_path):
    storage = f"sqlite:///{tmp_path / 'studies.db'}"
    first = [Observation(TWELVE[0], 2.5), Observation(TWELVE[1], None)]
    export_study(storage, "p", first)
    export_study(storage, "p", first)
    export_study(storage, "p", [first[0], Observation(TWELVE[-1], 1.5)])
    assert [(t.params, t.value) for t in optuna.load_study(study_name="p", storage=storage).trials] == [
        ({"family": "a", "a.x": 1, "a.mode": "row"}, 2.5),
        ({"family": "a", "a.x": 1, "a.mode": "column"}, None),
        ({"family": "b", "b.x": 3, "b.ratio": 1.5}, 1.5),
    ]
    theirs = optuna.create_study(storage=storage, study_name="theirs")
    theirs.tell(theirs.ask(), 1.0)
    with pytest.raises(ValueError, match="did not write"):
        export_study(storage, "theirs", first)
    assert len(theirs.trials) == 1


@pytest.fixture
def replay(monkeypatch, capsys, tmp_path):
    def run(text, *arguments):
        path = tmp_path / "space.csv"
        path.write_text(text)
        monkeypatch.setattr(sys, "argv", ["replay.py", str(path), "--seeds", "2", *arguments])
        runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "replay.py"), run_name="__main__")
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return run


def test_replay_ends_with_the_medians(replay, tmp_path):
    def recorded(scale):
        rows = (f"{c.x},{c.y},{c.z},{c.w},{scale * bowl(c)},ok\n" for c in LARGE[1:])
        return "x,y,z,w,time_ms,status\n1,1,1,1,0.001,failed\n" + "".join(rows)

    (tmp_path / "prior.csv").write_text(recorded(2))
    only = ["--only", "tuner", "random", "tpe"]
    result = replay(recorded(1), "--prior", str(tmp_path / "prior.csv"), "--limit", "3", *only)
    assert result["evaluations_to_95"] == {"tuner": 1, "random": 3, "tpe": 3}
    assert result["reached"] == {"tuner": 2, "random": 0, "tpe": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "No columns"),
        ("x;time_ms\n1;2\n", "with commas between"),
        ("x,time_ms\n1,2\n2,fast\n", "data row 2 has a time_ms that is not a positive number"),
        ("x,time_ms\n1,0\n", "data row 1 has a time_ms that is not a positive number"),
        ("x,time_ms\n1,2\n1,3\n", "data row 2 repeats"),
        ("x,y,time_ms\n1,,2\n", "data row 1 lacks"),
        ("x,time_ms,status\n1,,failed\n", "no row has"),
    ],
)
def test_replay_names_what_is_wrong_with_a_file(replay, text, cause):
    with pytest.raises(SystemExit, match=rf"space\.csv: .*{cause}"):
        replay(text, "--only", "tuner")
