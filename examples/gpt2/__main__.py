"""Generates text with GPT-2, tunes what that ran, and generates it again."""

import argparse
import statistics
import time

import tuner

from .checkpoint import load
from .model import GPT2
from .operators import CausalSoftmax, LayerNorm


def tokens_per_second(model, prompt, count):
    """The median of five runs, the prompt's time included. A run before them builds the kernels."""
    rates = []
    for _ in range(6):
        began = time.perf_counter()
        list(model.generate(prompt, count))
        rates.append(count / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def summarize(report):
    """The tuner times kernels in turns, so a busy machine sways its figures less than tokens per second."""
    tuned = [result for result in report.tasks if result.speedup]
    print(f"Tuned {len(tuned)} of {len(report.tasks)} problems")
    if tuned:
        default = sum(result.task.count * result.default_us for result in tuned) / 1000
        best = sum(result.task.count * result.best_us for result in tuned) / 1000
        print(f"Their kernels took {default:.1f} ms for the text, and now take {best:.1f} ms")
        print(f"Table: {report.table}")


def main():
    parser = argparse.ArgumentParser("python -m examples.gpt2", description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to make a program faster is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--budget", default="2m", help="how long to tune")
    parser.add_argument("--workload", default="gpt2.csv", help="the file to record to")
    options = parser.parse_args()

    config, weights, tokenizer = load(options.model)
    prompt, context = tokenizer.encode(options.prompt).ids, config["n_positions"]
    if not prompt or not 0 < options.tokens <= context - len(prompt):
        parser.error(f"the prompt ({len(prompt)} tokens) and --tokens must be from 1 to {context} in all")

    model = GPT2(config, weights)
    with tuner.record(options.workload):
        print(tokenizer.decode([*prompt, *model.generate(prompt, options.tokens)]), end="\n\n")
    before = tokens_per_second(model, prompt, options.tokens)
    print(f"Before tuning: {before:.1f} tokens/s. Tuning for {options.budget}...", flush=True)

    report = tuner.tune(options.workload, options.budget, operators=[LayerNorm(), CausalSoftmax()])
    summarize(report.devices[0])
    after = tokens_per_second(GPT2(config, weights), prompt, options.tokens)
    print(f"After tuning: {after:.1f} tokens/s, {after / before:.2f} times as many")


if __name__ == "__main__":
    main()
