"""Timings from other problems, devices, drivers and tables, which guide the model but prove nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tuner.operators import Config, Key, key_of
from tuner.search.contest import Contest
from tuner.search.strategy import Observation, Space
from tuner.store import Store
from tuner.tables import table_timings

_MOST_TIMINGS = 4000  # from the results, and as many from the tables


def priors(contests: Sequence[Contest], store: Store) -> Iterator[tuple[str, Space, list[Observation]]]:
    """Arguments for Search.add_prior. The contests are of one operator, and their own history is left out."""
    operator, device = contests[0].operator, contests[0].device
    own = {(*contest.key.items(),): contest.times for contest in contests}
    found: defaultdict[tuple[str, tuple[tuple[str, object], ...]], dict[Config, float]] = defaultdict(dict)

    def add(source: str, key: Key, config: Config, time_us: float) -> None:
        found[source, (*key.items(),)][config] = time_us

    for trial in store.related(device.identity, operator.name, _MOST_TIMINGS):
        is_here = trial.device.key == device.identity.key
        if trial.time_us and not (is_here and trial.config in own.get((*trial.key.items(),), ())):
            add(
                f"{trial.device.key} {trial.device.build}",
                trial.key,
                trial.config,
                trial.time_us / trial.drift,
            )
    for _, timing in zip(range(_MOST_TIMINGS), table_timings(operator, device), strict=False):
        add("tables", *timing)

    for (source, fields), times in found.items():
        try:
            problem = operator.problem(**dict(fields))
        except ValueError:  # the operator's fields have changed since
            continue
        if configs := [config for config in times if operator.admits(problem, config, device)]:
            features = np.array(
                [operator.features(problem, config, device) for config in configs], np.float32
            )
            yield (
                source,
                Space(operator.name, key_of(problem), configs, features),
                [Observation(c, times[c]) for c in configs],
            )
