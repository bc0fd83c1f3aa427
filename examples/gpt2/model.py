"""GPT-2 on tuner's operators. Only token numbers go to the device, and only logits come back."""

from functools import lru_cache, partial

import numpy as np
import pyopencl.array as cla

import tuner

from .operators import CausalSoftmax, LayerNorm


class GPT2:
    """`config` and `weights` are named as in Hugging Face's files. Make a new one after tuning."""

    def __init__(self, config, weights):
        self.context = config["n_positions"]
        weights = {name: upload(array) for name, array in weights.items()}
        # A layer's cache has a row for each position: its query, key and value, side by side.
        caches = [upload(np.zeros((self.context, 3 * config["n_embd"]))) for _ in range(config["n_layer"])]
        self.forward = lru_cache(maxsize=8)(partial(Forward, config, weights, caches))

    def generate(self, prompt, count):
        """Yields the likeliest next token, `count` times."""
        tokens, start = prompt, 0
        for _ in range(count):
            token = int(self.logits(tokens, start).argmax())
            tokens, start = [token], start + len(tokens)
            yield token

    def logits(self, tokens, start=0):
        """Scores each possible next token. `tokens` follow the first `start` that the caches hold."""
        stop = start + len(tokens)
        if not 0 <= start < stop <= self.context:
            raise ValueError(f"tokens take positions {start}:{stop}, but must take some of 0:{self.context}")
        # Attention reads a window that doubles when it is full, so shapes seldom change.
        window = min(max(64, 1 << (stop - 1).bit_length()), self.context)
        return self.forward(len(tokens), window)(tokens, start)


class Forward:
    """The network for `rows` tokens at a time. Making arrays is slow in Python, so it keeps them."""

    def __init__(self, config, weights, caches, rows, window):
        width, heads = config["n_embd"], config["n_head"]
        self.weights, self.caches = weights, caches
        self.x, self.normed, self.mixed = (empty(rows, width) for _ in range(3))
        self.hidden = empty(rows, *weights["h.0.mlp.c_fc.bias"].shape)
        self.scores, self.start = empty(heads, rows, window), empty(1, dtype=np.int32)

        # Each head's part of a row is a strided view, so nothing is copied to split or join them.
        split = [cache.reshape(-1, 3, heads, width // heads).transpose((1, 2, 0, 3)) for cache in caches]
        self.by_head = [(qkv[0], qkv[1, :, :window], qkv[2, :, :window]) for qkv in split]
        self.mixed_by_head = self.mixed.reshape(rows, heads, -1).transpose((1, 0, 2))

        epsilon = config["layer_norm_epsilon"]
        self.layer_norm = tuner.configure(LayerNorm, rows=rows, columns=width, epsilon=epsilon)
        self.softmax = tuner.configure(CausalSoftmax, heads=heads, rows=rows, columns=window)

    def __call__(self, tokens, start):
        x, hidden, embeddings = self.x, self.hidden, self.weights["wte.weight"]
        new = slice(start, start + len(tokens))
        self.start.set(np.int32([start]))
        tuner.embedding_lookup(embeddings, np.int32(tokens), out=x)
        tuner.add(x, self.weights["wpe.weight"][new], out=x)
        for i, (queries, keys, values) in enumerate(self.by_head):
            self.linear(f"h.{i}.attn.c_attn", self.norm(f"h.{i}.ln_1"), out=self.caches[i][new])
            self.linear(f"h.{i}.attn.c_proj", self.attend(queries[:, new], keys, values), c=x, out=x)
            self.linear(f"h.{i}.mlp.c_fc", self.norm(f"h.{i}.ln_2"), activation="gelu_tanh", out=hidden)
            self.linear(f"h.{i}.mlp.c_proj", hidden, c=x, out=x)
        return tuner.matmul(self.norm("ln_f")[-1], embeddings, adj_rhs=True).get()

    def attend(self, queries, keys, values):
        tuner.matmul(queries, keys, adj_rhs=True, alpha=keys.shape[-1] ** -0.5, out=self.scores)
        self.softmax(self.scores, self.start)  # which also masks the window's unused part
        tuner.matmul(self.scores, values, out=self.mixed_by_head)
        return self.mixed

    def linear(self, name, x, **options):
        tuner.matmul(x, self.weights[f"{name}.weight"], bias=self.weights[f"{name}.bias"], **options)

    def norm(self, name):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.layer_norm(self.x, weight, bias, y=self.normed)


def upload(array):
    return cla.to_device(tuner.queue(), np.ascontiguousarray(array, np.float32))


def empty(*shape, dtype=np.float32):
    return cla.empty(tuner.queue(), shape, dtype)
