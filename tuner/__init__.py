"""An OpenCL operator library that tunes its own kernels.

Every name is imported on first use, so the command line starts quickly, and a program that only calls
operators never loads the tuning side.
"""

lazy from tuner.device import Device, Program
lazy from tuner.device import default_queue as queue
lazy from tuner.operators import (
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
lazy from tuner.operators.activations import Activation
lazy from tuner.runtime.custom import choose, configure
lazy from tuner.runtime.elementwise import (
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
lazy from tuner.runtime.embedding import EmbeddingLookup, embedding_lookup
lazy from tuner.runtime.functions import reload_tables
lazy from tuner.runtime.matmul import MatMul, matmul
lazy from tuner.runtime.matrix_add import MatrixAdd, matrix_add
lazy from tuner.runtime.operands import Quantized
lazy from tuner.runtime.recording import record
lazy from tuner.store import load_results as load_results
lazy from tuner.tuning import tune as tune

# Without the tuning side, which a deployment may lack.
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
