"""Reads a GPT-2 from a folder, or from Hugging Face's hub by name."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

# Variants of GPT-2 change these, and would silently get wrong logits.
SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def load(model):
    """Gives the configuration, the weights and the tokenizer."""

    def file(name):
        return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

    config = json.loads(file("config.json").read_bytes())
    for name, needed in SETTINGS.items():
        if config.get(name, needed) != needed:
            raise ValueError(f"{model}'s {name} is {config[name]!r}, but must be {needed!r}")
    weights = {
        name.removeprefix("transformer."): array
        for name, array in load_file(file("model.safetensors")).items()
        if not name.endswith(".attn.bias")  # a stored causal mask
    }
    return config, weights, Tokenizer.from_file(str(file("tokenizer.json"))).compile()
