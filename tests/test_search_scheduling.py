"""The scheduler and the finals, on simulated devices."""

import random
import threading
import time
from dataclasses import replace

import pytest
from devices import DESKTOP_GPU, WIDE_CPU
from scaling import Scale
from simulation import SimulatedStation, simulate

from tuner.compiler import fitting, update_table
from tuner.operators import Work
from tuner.operators.matmul import MATMUL
from tuner.search import campaign, scheduler
from tuner.search.shortlists import Shortlist
from tuner.search.turns import DeviceLock
from tuner.store import Stage
from tuner.tables import read_table


def searched(trials):
    return [trial.config.group for trial in trials if trial.stage is Stage.SEARCH]


def station(sample_us=lambda trial: 100 + trial.config.group, device=DESKTOP_GPU, **options):
    return SimulatedStation(device, sample_us, **options)


def test_a_problem_that_would_take_a_cpus_whole_budget_leaves_it_to_the_others(home):
    class Cubic(Scale):
        def work(self, problem):
            return Work(problem.n**3, problem.n)

    tasks = [Cubic(groups=range(1, 3)).task(size) for size in (1 << 16, 64)]
    huge, small = simulate(home, station(device=WIDE_CPU), tasks)[0].tasks
    assert "needs a budget of" in huge.skipped and small.best
    assert simulate(home, station(), tasks)[0].tasks[0].best


@pytest.mark.parametrize("strategy", ["model", "tpe", "random", "exhaustive"])
def test_a_small_space_is_measured_once_and_a_changed_one_resumes(home, strategy):
    _, trials = simulate(home, station(), [Scale(groups=range(1, 13)).task()], strategy=strategy)
    assert sorted(searched(trials)) == list(range(1, 13))
    report, trials = simulate(home, station(), [Scale(groups=range(5, 16)).task()], strategy=strategy)
    assert sorted(searched(trials)) == list(range(1, 16))
    assert report.tasks[0].best.group == 5


@pytest.mark.parametrize("change", ["driver", "kernel"])
def test_timings_of_another_driver_or_kernel_are_not_mixed_in(home, change):
    simulate(home, station(lambda trial: 10 / trial.config.group), [Scale(groups=(1, 2, 3)).task()])
    device, comment = DESKTOP_GPU, "constant int changed = 1;" * (change == "kernel")
    if change == "driver":
        device = replace(device, identity=replace(device.identity, driver="2"))
    task = Scale(groups=(1, 2, 3), comment=comment).task()
    report, trials = simulate(home, station(device=device), [task], strategy="model")
    assert sorted(searched(trials)) == [1, 1, 2, 2, 3, 3]
    assert report.tasks[0].best_us == 101


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("best", [1, 20])
def test_noise_a_lucky_sample_and_a_zero_do_not_pick_the_winner(home, seed, best):
    rng = random.Random(seed)

    def sample_us(trial):
        group = trial.config.group
        if group == 9 or (group == 7 and trial.stage is Stage.SEARCH):
            return 0 if group == 9 else 20
        return (70 if group == best else 100) * rng.uniform(0.9, 1.1)

    report, _ = simulate(home, station(sample_us), [Scale(groups=range(1, 31)).task()])
    assert (report.tasks[0].best.group, report.tasks[0].confirmed) == (best, True)


def test_early_trials_do_not_win_for_being_early(home, monkeypatch):
    monkeypatch.setattr(scheduler, "_REFERENCE_S", 0)
    slowed = []

    def sample_us(trial):
        slowed.extend([True] * (trial.config.group == 30))
        return (85 if trial.config.group == 250 else 100) * (1.4 if slowed else 1)

    report, trials = simulate(home, station(sample_us), [Scale(groups=range(1, 257)).task()])
    assert report.tasks[0].best.group == 250
    assert trials[-1].drift == pytest.approx(1.4)


def test_tuning_again_keeps_the_tables_choice_unless_it_is_beaten(home):
    def sample_us(trial):
        return 50 if trial.config.group == 256 else 100

    task = Scale(groups=range(1, 257)).task()
    simulate(home, station(sample_us), [task])
    (home / "results.db").unlink()
    report, trials = simulate(home, station(sample_us, job_seconds=0.01), [task], 0.5, use_prior=False)
    assert 256 not in searched(trials)
    assert report.tasks[0].best.group == 256


def test_time_follows_the_workload_but_no_task_starves(home):
    operator = Scale(["right", "slow"], range(1, 1025))
    tasks = [operator.task(4096, count=1000), operator.task(8192)]
    report, _ = simulate(home, station(job_seconds=0.004), tasks, budget=3)
    heavy, light = (result.trials for result in report.tasks)
    assert heavy / 1.5 > light > heavy / 8


def run_with_a_slow_fit(home, monkeypatch, final_reading_s):
    """Has a budget of 650 s. A trial of the search takes a second, and 0.3 s more to fit."""
    costs, seconds = {Stage.SEARCH: 1, Stage.CONFIRM: final_reading_s}, []

    def sample_us(trial):
        seconds.append(costs.get(trial.stage, 0))
        return 100 + trial.config.group

    monkeypatch.setattr(campaign.Clock, "elapsed", property(lambda _: sum(seconds)))
    monkeypatch.setattr(fitting, "_SAMPLES_PER_S", 10)
    monkeypatch.setattr(scheduler, "_MOST_ORDERS", 4)
    tasks = [Scale(groups=range(1, 101)).task(64 * size) for size in range(1, 17)]
    report, trials = simulate(home, station(sample_us), tasks, budget=650)
    return report, trials, sum(seconds)


def test_a_run_keeps_time_for_fitting_its_model(home, monkeypatch):
    report, trials, _ = run_with_a_slow_fit(home, monkeypatch, final_reading_s=0)
    assert len(searched(trials)) == pytest.approx(500, abs=10)
    assert len(read_table(report.table).models) == 1


def test_finals_that_drag_on_leave_the_time_for_fitting_alone(home, monkeypatch):
    report, trials, elapsed = run_with_a_slow_fit(home, monkeypatch, final_reading_s=0.5)
    assert 650 < elapsed + 0.3 * len(searched(trials)) < 650 * 1.1
    assert len(read_table(report.table).models) == 1


def test_a_short_run_leaves_a_model_that_takes_long_to_fit(home, monkeypatch):
    tasks = [Scale(groups=range(1, 5)).task(64 * size) for size in range(1, 18)]
    table = simulate(home, station(), tasks[:16])[0].table
    before = read_table(table).models
    monkeypatch.setattr(fitting, "_SAMPLES_PER_S", 10)
    simulate(home, station(), tasks[16:])
    assert read_table(table).models == before and len(read_table(table).entries) == 17
    update_table([home / "results.db"])
    assert [len(model.shapes) for model in (*before, *read_table(table).models)] == [16, 17]


def test_two_holders_of_a_device_take_turns(queue):
    order = []

    def second():
        with DeviceLock(queue.device).turn():
            order.append("second")

    thread = threading.Thread(target=second)
    with DeviceLock(queue.device).turn():
        thread.start()
        thread.join(0.1)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


def test_a_crowded_workload_is_searched_a_few_tasks_at_a_time_around_earlier_winners(home, monkeypatch):
    for name, value in (("_MOST_OPEN", 2), ("_SHORTEST_SHORTLIST", 12), ("_SHORTLISTED_PER_S", 0)):
        monkeypatch.setattr(scheduler, name, value)
    operator = Scale(groups=range(1, 101))
    operator.families = [replace(operator.families[0], run_time=("kind",))]
    tasks = [operator.task(4096 + 64 * more) for more in range(8)]
    device = station(lambda trial: 50 if trial.config.group == 77 else 100)
    simulate(home, device, tasks[:1])
    report, trials = simulate(home, device, tasks[1:])
    assert [(result.best.group, result.confirmed) for result in report.tasks] == [(77, True)] * 7
    assert all(result.trials <= 14 for result in report.tasks)
    stages = [trial.stage for trial in trials if trial.key["n"] >= 4160]
    assert Stage.SEARCH in stages[stages.index(Stage.CONFIRM) :]  # finals do not wait for the end


def test_a_shortlist_has_favourites_their_neighbours_and_every_family():
    problem = MATMUL.problem(m=16, n=512, k=512)
    configs = MATMUL.candidates(problem, DESKTOP_GPU)
    favourite = MATMUL.build_of(configs[len(configs) // 2])
    chosen = Shortlist(200, [favourite]).among(configs, MATMUL, problem, DESKTOP_GPU)
    assert 200 <= len(set(chosen)) == len(chosen) < 215 < len(configs)
    assert {config.family for config in chosen} == {config.family for config in configs}
    changes = [len(vars(MATMUL.build_of(c)).items() - vars(favourite).items()) for c in chosen]
    assert changes.count(0) == sum(MATMUL.build_of(config) == favourite for config in configs)
    assert changes.count(1) >= 5


def test_a_budget_that_is_spent_on_starting_up_still_times_something(home, monkeypatch):
    monkeypatch.setattr(campaign, "_LEEWAY_FOR_FINALS", 0)
    late, ready_at = station(), time.monotonic() + 0.3
    late.poll = lambda timeout: SimulatedStation.poll(late, timeout) if time.monotonic() > ready_at else []
    report, _ = simulate(home, late, [Scale().task()], budget=0.01)
    assert report.tasks[0].best_us == 116
