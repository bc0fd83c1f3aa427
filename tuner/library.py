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
from tuner.runtime.custom import choose, configure
from tuner.runtime.elementwise import (
    Add,
    Divide,
    Maximum,
    Minimum,
    Multiply,
    Power,
    SquaredDifference,
    Subtract,
    add,
    divide,
    maximum,
    minimum,
    multiply,
    power,
    squared_difference,
    subtract,
)
from tuner.runtime.embedding import EmbeddingLookup, embedding_lookup
from tuner.runtime.functions import reload_tables
from tuner.runtime.matmul import MatMul, matmul
from tuner.runtime.matrix_add import MatrixAdd, matrix_add
from tuner.runtime.operands import Quantized
from tuner.runtime.recording import record

__all__ = [
    "Activation",
    "Add",
    "Config",
    "Device",
    "Divide",
    "EmbeddingLookup",
    "Family",
    "Launch",
    "MatMul",
    "MatrixAdd",
    "Maximum",
    "Minimum",
    "Multiply",
    "Offset",
    "Operator",
    "Plan",
    "Power",
    "Program",
    "Quantized",
    "Scratch",
    "SquaredDifference",
    "Subtract",
    "Tensor",
    "TensorInfo",
    "add",
    "choose",
    "configure",
    "detail",
    "divide",
    "embedding_lookup",
    "matmul",
    "matrix_add",
    "maximum",
    "minimum",
    "multiply",
    "power",
    "queue",
    "record",
    "reload_tables",
    "squared_difference",
    "subtract",
]
