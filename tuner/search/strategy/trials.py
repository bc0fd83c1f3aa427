"""Observations as Optuna's trials."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.operators.families import Config, Value
from tuner.search.strategy.spaces import Observation, speed_of

_OURS = "written by tuner"


def export_study(storage: str, name: str, observations: Iterable[Observation]) -> None:
    """Writes one problem's trials to an Optuna storage URL, for optuna-dashboard.

    Exporting again adds only the trials that the study lacks. A study that we did not write is refused.
    """
    study = _open(storage, name)
    trials = study.get_trials(deepcopy=False)
    if trials and not study.user_attrs.get(_OURS):
        raise ValueError(f"the storage already has a study called {name!r} that tuner did not write")
    present = Counter(Observation(config_of(trial.params), trial.value) for trial in trials)
    given = Counter(Observation(config, time if speed_of(time) else None) for config, time in observations)
    missing = given - present
    distributions = distributions_of(config for config, _ in present + missing)
    if any(distributions[param] != old for trial in trials for param, old in trial.distributions.items()):
        optuna.delete_study(study_name=name, storage=storage)  # Optuna cannot widen a parameter's choices
        study, missing = _open(storage, name), present + missing
    study.set_user_attr(_OURS, True)
    study.add_trials(finished_trial(params_of(c), distributions, time) for c, time in missing.elements())


def _open(storage: str, name: str) -> optuna.Study:
    with quiet():
        return optuna.create_study(storage=storage, study_name=name, load_if_exists=True)


def params_of(config: Config) -> dict[str, Value]:
    """Optuna's names for the parameters. Two families may give one name different ranges."""
    return {"family": config.family, **{f"{config.family}.{n}": v for n, v in vars(config).items()}}


def config_of(params: Mapping[str, Value]) -> Config:
    parameters = {name.rpartition(".")[2]: value for name, value in params.items() if name != "family"}
    return Config(str(params["family"]), **parameters)


def distributions_of(configs: Iterable[Config]) -> dict[str, BaseDistribution]:
    choices: dict[str, set[Value]] = {}
    for name, value in {pair for config in configs for pair in params_of(config).items()}:
        choices.setdefault(name, set()).add(value)
    return {
        name: CategoricalDistribution(sorted(values, key=lambda value: (isinstance(value, str), value)))
        for name, values in sorted(choices.items())
    }


def finished_trial(
    params: dict[str, Value], distributions: Mapping[str, BaseDistribution], time_us: float | None
) -> FrozenTrial:
    ok = speed_of(time_us) > 0
    return optuna.create_trial(
        state=TrialState.COMPLETE if ok else TrialState.FAIL,
        value=time_us if ok else None,
        params=params,
        distributions={name: distributions[name] for name in params},
    )


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps Optuna from announcing each study, and leaves its verbosity as the user set it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
