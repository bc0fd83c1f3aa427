"""The calling side's public names, which `tuner` hands out on first use."""

from tuner.device import Device, Program
from tuner.device import default_queue as queue
from tuner.operators import (
    Config,
    Family,
    Launch,
    Offset,
    Operator,
    Plan,
    Scratch,
    Tensor,
    TensorInfo,
    detail,
)
from tuner.operators.activations import Activation
from tuner.runtime.functions import reload_tables
from tuner.runtime.matmul import MatMul, matmul
from tuner.runtime.operands import Quantized
from tuner.runtime.recording import record

__all__ = [
    "Activation",
    "Config",
    "Device",
    "Family",
    "Launch",
    "MatMul",
    "Offset",
    "Operator",
    "Plan",
    "Program",
    "Quantized",
    "Scratch",
    "Tensor",
    "TensorInfo",
    "detail",
    "matmul",
    "queue",
    "record",
    "reload_tables",
]
