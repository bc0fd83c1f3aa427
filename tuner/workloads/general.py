"""The `general` workload: what well-known networks ask of each operator, in every dtype."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuner.operators.dtypes import FLOATS, NAMES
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
    _Transformer(384, 1536, 6, 51865, (1, 5, 128, 1500)),  # Whisper tiny
    _Transformer(512, 2048, 8, 32128, (1, 24, 256, 1000)),  # T5 small
    _Transformer(768, 3072, 12, 50257, (1, 8, 77, 197, 512, 4096)),  # GPT-2, BERT and ViT base
    _Transformer(1024, 4096, 16, 30522, (2, 50, 384, 577, 2048)),  # BERT and ViT large
    _Transformer(2048, 5632, 32, 32000, (1, 4, 32, 300, 1024)),  # TinyLlama
    _Transformer(4096, 11008, 32, 32000, (1, 3, 16, 64, 200, 2048)),  # Llama 2 7B
)
# The side of a feature map, input channels, output channels and window, from ResNet-50 and MobileNet.
_CONVOLUTIONS = (
    (112, 3, 64, 7),
    (112, 16, 96, 1),
    (56, 64, 64, 3),
    (56, 64, 256, 1),
    (56, 144, 24, 1),
    (28, 128, 128, 3),
    (28, 512, 128, 1),
    (14, 256, 256, 3),
    (14, 96, 576, 1),
    (7, 512, 512, 3),
    (7, 320, 1280, 1),
    (1, 2048, 1000, 1),
)
_PRODUCT_TYPES: Sequence[Mapping[str, str]] = (
    *({"dtype": dtype} for dtype in FLOATS),
    {"dtype": "qasymm8"},
    {"dtype": "qasymm8_signed"},
    {"dtype": "qasymm8", "rhs_dtype": "qasymm8_signed", "out_dtype": "f32"},  # dynamic quantization
)


def read_general(dtypes: Sequence[str]) -> Iterator[Row]:
    """With `dtypes`, only the problems that have one of them."""
    for fields in (*_matmuls(), *_streaming()):
        if not dtypes or fields["dtype"] in dtypes:
            yield Row("general", fields)


def _matmuls() -> Iterator[Fields]:
    """Each dtype and layout gets its own draw from the shapes that it meets in use."""
    layouts: list[tuple[Callable[[], Iterator[Fields]], Fields, int]] = [
        (_linear_layers, {"adj_rhs": True}, 36),
        (_linear_layers, {}, 20),
        (_convolutions, {}, 12),
        (_attention_scores, {"adj_rhs": True}, 10),
        (_attention_sums, {}, 10),
        (_weight_gradients, {"adj_lhs": True}, 10),
        (_linear_layers, {"adj_rhs": True, "constant_rhs": True}, 12),
        (_linear_layers, {"constant_rhs": True}, 12),
    ]
    draws = random.Random(0)
    for types in _PRODUCT_TYPES:
        is_common = types["dtype"] in ("f32", "f16")
        for shapes, layout, count in layouts:
            for sizes in sorted(shapes(), key=lambda _: draws.random())[: count if is_common else count // 2]:
                yield {**sizes, **layout, **types}


def _uses() -> Iterator[tuple[_Transformer, int]]:
    return ((model, tokens) for model in _TRANSFORMERS for tokens in model.lengths)


def _linear_layers() -> Iterator[Fields]:
    for (width, hidden, _, vocabulary, _), tokens in _uses():
        layers = [(3 * width, width), (width, width), (hidden, width), (width, hidden)]
        for n, k in layers + [(vocabulary, width)] * (tokens <= 64):
            yield {"m": tokens, "n": n, "k": k}


def _weight_gradients() -> Iterator[Fields]:
    for model, tokens in _uses():
        for m in (model.width, model.hidden) if tokens >= 128 else ():
            yield {"m": m, "n": model.width, "k": tokens}


def _attention_scores() -> Iterator[Fields]:
    for model, tokens in _uses():
        context = tokens if tokens > 64 else 500 + 31 * tokens
        yield {"batch": model.heads, "m": tokens, "n": context, "k": model.width // model.heads}


def _attention_sums() -> Iterator[Fields]:
    return ({**scores, "n": scores["k"], "k": scores["n"]} for scores in _attention_scores())


def _convolutions() -> Iterator[Fields]:
    for images in (1, 16):
        for side, inputs, outputs, window in _CONVOLUTIONS:
            yield {"m": images * side * side, "n": outputs, "k": inputs * window * window}


def _streaming() -> Iterator[Fields]:
    """Bandwidth bounds these, so a small and a large problem of each kind are enough."""
    small, large = {"rows": 197, "columns": 768}, {"rows": 2048, "columns": 11008}
    problems: list[tuple[str, Mapping[str, object]]] = [
        *((name, sizes) for name in (*ELEMENTWISE, "matrix_add") for sizes in (small, large)),
        *(("add", {**sizes, "broadcast": "row"}) for sizes in (small, large)),
        *(("multiply", {**large, "broadcast": kind}) for kind in ("column", "scalar")),
        ("embedding_lookup", {"rows": 50257, "columns": 768, "lookups": 128}),
        ("embedding_lookup", {"rows": 32000, "columns": 4096, "lookups": 4096}),
    ]
    for name, sizes in problems:
        for dtype in NAMES:
            with suppress(ValueError):  # the operator does not take that dtype
                BUILT_IN[name].problem(**sizes, dtype=dtype)
                yield {"operator": name, **sizes, "dtype": dtype}
