"""A GPT-2 with small random weights, in memory or as a folder like the hub's."""

import json

import numpy as np
import pytest

WIDTH, VOCABULARY = 64, 101
CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "n_layer": 2,
    "n_head": 4,
    "n_embd": WIDTH,
    "n_positions": 96,
    "layer_norm_epsilon": 1e-2,  # far from the operator's default, so that ignoring it shows
}


def random_weights():
    shapes = {"wte": (VOCABULARY, WIDTH), "wpe": (CONFIG["n_positions"], WIDTH), "ln_f": (WIDTH,)}
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    shapes |= {f"h.{i}.{name}": shape for i in range(CONFIG["n_layer"]) for name, shape in block.items()}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.standard_normal(shape, np.float32) * (0.2 if len(shape) == 2 else 1)
        if name not in ("wte", "wpe"):
            weights[f"{name}.bias"] = rng.standard_normal(shape[-1], np.float32) * 0.1
    return weights


def require_extra():
    for module in ("huggingface_hub", "safetensors"):
        pytest.importorskip(module)
    pytest.importorskip("tokenizers", minversion="1")


def save(folder, **changes):
    """Its tokenizer knows the words "t0", "t1" and so on, and takes any other for the first."""
    require_extra()
    from safetensors.numpy import save_file

    words = {"type": "WordLevel", "vocab": {f"t{i}": i for i in range(VOCABULARY)}, "unk_token": "t0"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file({f"transformer.{n}": w for n, w in random_weights().items()}, folder / "model.safetensors")
    return folder
