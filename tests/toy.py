"""An operator that needs no device, and invented trials of it, for tests of the store and the tables."""

from dataclasses import dataclass, replace

from devices import DESKTOP_GPU as GPU

from tuner import Config, Family, Operator, Plan
from tuner.compiler import update_table
from tuner.operators import key_of
from tuner.store import Stage, Status, Store, Trial
from tuner.tables import choices, read_table


@dataclass(frozen=True)
class Sizes:
    m: int
    n: int = 64
    dtype: str = "f32"
    flipped: bool = False


class Toy(Operator):
    """Its default is a tile of 1, or of 2 for f64. A tile must not exceed m."""

    name, problem_type = "toy", Sizes

    def __init__(self, source="one", tiles=(1, 2, 4, 8, 16, 32)):
        self.families = [
            Family("tiled", source, {"tile": tiles}),
            Family("plain", "other", {"way": ("a", "b")}),
        ]

    def valid(self, problem, config, device):
        return config.family == "plain" or config.tile <= problem.m

    def defaults(self, problem, device):
        yield tile(2 if problem.dtype == "f64" or problem.m >= 1 << 16 else 1)
        yield Config("plain", way="a")

    def plan(self, problem, config, device):
        return Plan([])

    def tensors(self, problem):
        return {}

    def reference(self, problem, inputs):
        return {}


TOY = Toy()


def tile(size):
    return Config("tiled", tile=size)


def gpu(**changes):
    return replace(GPU, identity=replace(GPU.identity, **changes))


def trial(size, time_us=None, problem=64, *, device=GPU, operator=TOY, **fields):
    """`size` is a tile or a configuration, and `problem` is m or a problem."""
    config = tile(size) if isinstance(size, int) else size
    key = key_of(Sizes(problem) if isinstance(problem, int) else problem)
    usual = {"stage": Stage.SEARCH, "status": Status.OK, "noise": 0.005, "is_default": config == tile(1)}
    version = operator.family(config).version
    return Trial(device.identity, operator.name, key, config, version, time_us=time_us, **usual | fields)


def search(times, problem=64, **fields):
    return [trial(size, time_us, problem, **fields) for size, time_us in times.items()]


def confirm(times, problem=64, **fields):
    return search(times, problem, stage=Stage.CONFIRM, **fields)


def tuned(times, problem=64, **fields):
    return search(times, problem, **fields) + confirm(times, problem, **fields)


def save(path, trials):
    """As one run."""
    with Store(path) as store:
        run = store.start_run()
        for each in trials:
            store.add(run, each)
    return path


def compiled(table, *runs):
    """Compiles each run, from a results file of its own, into the table."""
    for trials in runs:
        results = table.with_name(f"{len(list(table.parent.glob('*.db')))}.db")
        update_table([save(results, trials)], table)
    return read_table(table)


def pick(problem, table=None, device=GPU, operator=TOY):
    return next(choices(operator, Sizes(problem) if isinstance(problem, int) else problem, device, table))
