"""An OpenCL operator library that tunes its own kernels.

Every name is imported on first use, so the command line starts quickly, and a program that only calls
operators never loads the tuning side. The operators and their types are listed in library.py.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_TUNING_SIDE = {"load_results": "tuner.store", "tune": "tuner.tuning"}

if TYPE_CHECKING:
    from tuner.library import *  # noqa: F403
    from tuner.store import load_results as load_results
    from tuner.tuning import tune as tune
else:

    def __getattr__(name: str) -> object:
        module = import_module(_TUNING_SIDE.get(name, "tuner.library"))
        if not hasattr(module, name):
            raise AttributeError(f"module 'tuner' has no attribute {name!r}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_TUNING_SIDE, *import_module("tuner.library").__all__})
