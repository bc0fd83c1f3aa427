import itertools
import re
import runpy
import sys

import numpy as np
import pytest
import tiny_gpt2
from commands import rows_of

import tuner
from examples.gpt2 import operators
from examples.gpt2.model import GPT2


def plain_logits(config, weights, tokens):
    """Every position's logits, in float64, a head at a time and with no cache."""
    weights = {name: array.astype(np.float64) for name, array in weights.items()}

    def norm(x, name):
        x = x - x.mean(1, keepdims=True)
        x /= np.sqrt((x**2).mean(1, keepdims=True) + config["layer_norm_epsilon"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def head(q, k, v):
        powers = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
        return powers / powers.sum(1, keepdims=True) @ v

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for block in (f"h.{i}" for i in range(config["n_layer"])):
        qkv = np.hsplit(linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), 3)
        heads = map(head, *(np.hsplit(part, config["n_head"]) for part in qkv), strict=True)
        x += linear(np.hstack(list(heads)), f"{block}.attn.c_proj")
        h = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x += linear(h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def assert_close(logits, expected):
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["gpt2", *map(str, arguments)])
    runpy.run_module("examples.gpt2", run_name="__main__")


@pytest.fixture(scope="module")
def tiny():
    weights = tiny_gpt2.random_weights()
    return GPT2(tiny_gpt2.CONFIG, weights), lambda tokens: plain_logits(tiny_gpt2.CONFIG, weights, tokens)


def test_logits_match_numpy_up_to_the_end_of_the_context(tiny):
    model, reference = tiny
    tokens = np.random.default_rng(1).integers(tiny_gpt2.VOCABULARY, size=model.context).tolist()
    expected = reference(tokens)
    cuts = [0, 9, 18, *range(19, model.context + 1)]  # a prompt in two parts, then a token at a time
    for start, stop in itertools.pairwise(cuts):
        assert_close(model.logits(tokens[start:stop], start), expected[stop - 1])


def test_generates_the_likeliest_tokens_whatever_the_cache_held(tiny):
    model, reference = tiny
    list(model.generate([7] * 9, 20))
    prompt = list(range(9))
    generated = list(model.generate(prompt, 8))
    assert generated == reference(prompt + generated)[8:-1].argmax(1).tolist()


@pytest.mark.parametrize(("tokens", "start"), [([], 0), ([1] * 97, 0), ([1], 96), ([1], -1)])
def test_refuses_tokens_outside_the_context(tiny, tokens, start):
    with pytest.raises(ValueError, match="96"):
        tiny[0].logits(tokens, start)


@pytest.mark.kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize(("group_size", "unroll_by"), [(1, 1), (32, 4)])
@pytest.mark.parametrize(
    ("operator", "fields"),
    [
        (operators.LayerNorm(), {"rows": 3, "columns": 77}),
        (operators.CausalSoftmax(), {"heads": 2, "rows": 13, "columns": 45}),
    ],
)
def test_own_operators_match_their_references(operator, fields, group_size, unroll_by):
    config = tuner.Config("by_row", group_size=group_size, unroll_by=unroll_by)
    configured = tuner.configure(operator, config=config, **fields)
    inputs = operator.inputs(configured.problem, np.random.default_rng(0))
    [expected] = operator.reference(configured.problem, inputs).values()
    assert_close(configured(**inputs), expected)


def test_distilgpt2_matches_numpy():
    tiny_gpt2.require_extra()
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    from examples.gpt2.checkpoint import load

    try:
        config, weights, tokenizer = load("distilbert/distilgpt2")
    except HfHubHTTPError, LocalEntryNotFoundError:
        pytest.skip("the hub cannot be reached, so only random weights are tested")
    tokens = tokenizer.encode("Monday, Tuesday, Wednesday, Thursday, Friday,").ids
    model, expected = GPT2(config, weights), plain_logits(config, weights, tokens)
    assert_close(model.logits(tokens[:-1]), expected[-2])
    assert_close(logits := model.logits(tokens[-1:], len(tokens) - 1), expected[-1])
    assert tokenizer.decode([int(logits.argmax())]) == " Saturday"


def test_the_example_generates_records_and_tunes(tiny, tmp_path, home, monkeypatch, capsys):
    folder, workload = tiny_gpt2.save(tmp_path / "model"), tmp_path / "calls.csv"
    prompt = " ".join(f"t{i}" for i in range(9))
    run_example(monkeypatch, prompt, "--model", folder, "--tokens", 3, "--budget", 4, "--workload", workload)

    printed = capsys.readouterr().out
    assert printed.startswith(" ".join([prompt, *(f"t{i}" for i in tiny[0].generate(range(9), 3))]))
    assert re.findall(r"(\w+) tuning: [\d.]+ tokens/s", printed) == ["Before", "After"]
    rows = rows_of("workload", workload, "--operators", operators.__file__)
    norms = {row["rows"]: row["count"] for row in rows if row["operator"] == "layer_norm"}
    assert norms == {9: 5, 1: 2 * 5}
    assert f"of {len(rows)} problems" in printed


def test_the_example_refuses_another_architecture(tmp_path, monkeypatch):
    folder = tiny_gpt2.save(tmp_path / "model", activation_function="relu")
    with pytest.raises(ValueError, match="activation_function is 'relu', but must be 'gelu_new'"):
        run_example(monkeypatch, "--model", folder)
