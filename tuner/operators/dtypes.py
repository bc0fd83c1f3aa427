"""Element types, under the names that problems, files and the command line use."""

import importlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray = NDArray[Any]

FLOATS = ("f32", "f16", "bf16")
QUANTIZED = {"u8": "qasymm8", "s8": "qasymm8_signed", "s16": "qsymm16"}  # by how they are stored

_NUMPY_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "u8": "uint8",
    "s8": "int8",
    "u16": "uint16",
    "s16": "int16",
    "u32": "uint32",
    "s32": "int32",
    "s64": "int64",
}
_SHORT_NAMES = {long: short for short, long in _NUMPY_NAMES.items()}
_STORED_AS = {quantized: stored for stored, quantized in QUANTIZED.items()}
NAMES = (*_NUMPY_NAMES, *_STORED_AS)


def stored_as(name: str) -> str:
    """The plain type that holds this one: "u8" for "qasymm8"."""
    return _STORED_AS.get(name, name)


def to_numpy(dtype: DTypeLike) -> np.dtype[Any]:
    """Takes one of our names, or anything that numpy does."""
    if isinstance(dtype, str):
        dtype = _NUMPY_NAMES.get(stored_as(dtype), dtype)
        if dtype == "bfloat16":
            # Importing numpy.ma walks a table that ml_dtypes adds to, so no thread may be left to do that.
            importlib.import_module("numpy.ma")
            import ml_dtypes  # only programs that use BF16 need the package

            dtype = ml_dtypes.bfloat16
    return np.dtype(dtype)


@lru_cache(maxsize=256)  # numpy takes microseconds to spell a name
def name_of(dtype: np.dtype[Any], *, quantized: bool = False) -> str:
    """Our name for a numpy type, or numpy's own for one that no operator takes."""
    name = _SHORT_NAMES.get(dtype.name, dtype.name) if dtype.isnative else dtype.str
    return QUANTIZED.get(name, name) if quantized else name


def kernel_name(name: str) -> str:
    """The type's name in kernels/elements.h."""
    return stored_as(name).upper()


def unit_roundoff(dtype: np.dtype[Any]) -> float:
    """The largest relative error of rounding to this type; zero for integers."""
    return {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}.get(name_of(dtype), 0.0)
