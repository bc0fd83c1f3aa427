"""Operators describe their problems, configurations, launch plans and references. None touches a device."""

from tuner.operators.checks import Check, Expected
from tuner.operators.contract import Operator, Work
from tuner.operators.families import Config, Family
from tuner.operators.plans import Image, Launch, Offset, Plan, Scratch
from tuner.operators.problems import Key, detail, key_of
from tuner.operators.tensors import Tensor, TensorInfo

__all__ = [
    "Check",
    "Config",
    "Expected",
    "Family",
    "Image",
    "Key",
    "Launch",
    "Offset",
    "Operator",
    "Plan",
    "Scratch",
    "Tensor",
    "TensorInfo",
    "Work",
    "detail",
    "key_of",
]
