"""The `general` workload: what well-known networks ask of each operator, in every dtype."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuner.operators.dtypes import FLOATS, NAMES
from tuner.operators.matmul import MATMUL
from tuner.operators.registry import BUILT_IN
from tuner.operators.streaming import ELEMENTWISE
from tuner.workloads.rows import Row

Fields = dict[str, object]


class _Transformer(NamedTuple):
    width: int
    hidden: int
    heads: int
    vocabulary: int
    lengths: Sequence[int]  # tokens in one call: 1 to 64 when decoding, more for a prompt or an image


_TRANSFORMERS = (
    _Transformer(384, 1536, 6, 51865, (1, 5, 128, 448, 1500, 6000)),  # Whisper tiny
    _Transformer(512, 2048, 8, 32128, (1, 24, 100, 256, 1000, 8192)),  # T5 small
    _Transformer(768, 3072, 12, 50257, (1, 8, 77, 197, 512, 1280, 4096)),  # GPT-2, BERT and ViT base
    _Transformer(1024, 4096, 16, 30522, (2, 50, 257, 384, 577, 2048)),  # BERT and ViT large
    _Transformer(1280, 5120, 20, 51866, (1, 10, 40, 224, 1500, 3000)),  # Whisper large
    _Transformer(1600, 6400, 25, 50257, (1, 6, 20, 140, 600, 1024)),  # GPT-2 XL
    _Transformer(2048, 5632, 32, 32000, (1, 4, 32, 90, 300, 800, 1024)),  # TinyLlama
    _Transformer(4096, 11008, 32, 32000, (1, 3, 16, 64, 200, 900, 2048)),  # Llama 2 7B
    _Transformer(5120, 13824, 40, 32000, (1, 2, 14, 56, 128, 350)),  # Llama 2 13B
)
# The side of a feature map, input channels, output channels and window, from ResNet-50 and MobileNet.
_CONVOLUTIONS = (
    (112, 3, 64, 7),
    (112, 16, 96, 1),
    (56, 64, 64, 3),
    (56, 64, 256, 1),
    (56, 144, 24, 1),
    (28, 32, 192, 1),
    (28, 128, 128, 3),
    (28, 512, 128, 1),
    (14, 256, 256, 3),
    (14, 256, 1024, 1),
    (14, 96, 576, 1),
    (14, 384, 64, 1),
    (7, 512, 512, 3),
    (7, 960, 160, 1),
    (7, 320, 1280, 1),
    (1, 2048, 1000, 1),
)
_PRODUCT_TYPES: Sequence[Mapping[str, str]] = (
    *({"dtype": dtype} for dtype in FLOATS),
    {"dtype": "qasymm8"},
    {"dtype": "qasymm8_signed"},
    {"dtype": "qasymm8", "rhs_dtype": "qasymm8_signed", "out_dtype": "f32"},  # dynamic quantization
)
_COMMON_DTYPES = ("f32", "f16")
_MOST_ELEMENTS = 1 << 27  # of an operand or a result: test data for more takes seconds to make

# A problem's count is what fills this much work, so that large problems do not take the whole budget.
_WORK_EACH, _OPERATIONS_PER_BYTE, _OPERATIONS_PER_LAUNCH = 1e11, 50, 1e9


def read_general(dtypes: Sequence[str]) -> Iterator[Row]:
    """With `dtypes`, only the problems that have one of them."""
    for fields in (*_matmuls(), *_streaming()):
        if not dtypes or fields["dtype"] in dtypes:
            yield Row("general", fields)


def _matmuls() -> Iterator[Fields]:
    """Each dtype and layout gets its own draw from the shapes that it meets in use."""
    layouts: list[tuple[Callable[[], Iterator[Fields]], Fields, int]] = [
        (_linear_layers, {"adj_rhs": True}, 42),
        (_linear_layers, {}, 20),
        (_convolutions, {}, 14),
        (_convolutions, {"adj_rhs": True}, 7),
        (_attention_scores, {"adj_rhs": True}, 12),
        (_attention_sums, {}, 12),
        (_weight_gradients, {"adj_lhs": True}, 7),
        (_linear_layers, {"adj_rhs": True, "constant_rhs": True}, 6),
        (_linear_layers, {"constant_rhs": True}, 6),
    ]
    draws = random.Random(0)
    for types in _PRODUCT_TYPES:
        is_common = types["dtype"] in _COMMON_DTYPES
        for shapes, layout, many in layouts:
            drawn = sorted(filter(_is_moderate, shapes()), key=lambda _: draws.random())
            for sizes in drawn[: many if is_common else many // 6]:
                fields = {**sizes, **layout, **types}
                yield {**fields, "count": _count(fields) if is_common else 1}


def _is_moderate(sizes: Fields) -> bool:
    tensors = MATMUL.tensors(MATMUL.problem(**sizes)).values()
    return all(math.prod(tensor.shape) <= _MOST_ELEMENTS for tensor in tensors)


def _count(fields: Fields) -> int:
    operations, nbytes = MATMUL.work(MATMUL.problem(**fields))
    return math.ceil(_WORK_EACH / (operations + _OPERATIONS_PER_BYTE * nbytes + _OPERATIONS_PER_LAUNCH))


def _uses() -> Iterator[tuple[_Transformer, int]]:
    return ((model, tokens) for model in _TRANSFORMERS for tokens in model.lengths)


def _linear_layers() -> Iterator[Fields]:
    for (width, hidden, _, vocabulary, _), tokens in _uses():
        layers = [(3 * width, width), (width, width), (hidden, width), (width, hidden)]
        for n, k in layers + [(vocabulary, width)] * (tokens <= 8):
            yield {"m": tokens, "n": n, "k": k}


def _weight_gradients() -> Iterator[Fields]:
    for model, tokens in _uses():
        for m in (model.width, model.hidden) if tokens >= 256 and model.width <= 2048 else ():
            yield {"m": m, "n": model.width, "k": 4 * tokens}


def _attention_scores() -> Iterator[Fields]:
    """Short sequences come in batches, and a decoding step has one query for each sequence."""
    for model, tokens in _uses():
        head = {"k": model.width // model.heads}
        if tokens <= 8:
            yield {"batch": tokens * model.heads, "m": 1, "n": 500 + 131 * tokens, **head}
        elif tokens <= 1500:
            sequences = 16 if tokens <= 64 else 1
            yield {"batch": sequences * model.heads, "m": tokens, "n": tokens, **head}


def _attention_sums() -> Iterator[Fields]:
    return ({**scores, "n": scores["k"], "k": scores["n"]} for scores in _attention_scores())


def _convolutions() -> Iterator[Fields]:
    for images in (1, 4, 16):
        for side, inputs, outputs, window in _CONVOLUTIONS:
            yield {"m": images * side * side, "n": outputs, "k": inputs * window * window}


def _streaming() -> Iterator[Fields]:
    """Bandwidth bounds these, so one problem of each kind is enough."""
    sizes = {"rows": 2048, "columns": 4096}
    problems: list[tuple[str, Mapping[str, object]]] = [
        *((name, sizes) for name in (*ELEMENTWISE, "matrix_add")),
        ("add", {**sizes, "broadcast": "row"}),
        ("embedding_lookup", {"rows": 32000, "columns": 1024, "lookups": 4096}),
    ]
    for name, fields in problems:
        for dtype in NAMES:
            with suppress(ValueError):  # the operator does not take that dtype
                BUILT_IN[name].problem(**fields, dtype=dtype)
                yield {"operator": name, **fields, "dtype": dtype}
