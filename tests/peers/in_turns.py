#!/usr/bin/env python3
"""Time Tacet and PyTorch on the CPU in turns, so that a machine's slow spells fall on both.

    in_turns.py attention tiny modern [--variants sm] [--modes eager] [--dtypes f32] [--rounds 5]
    in_turns.py attention --variants gdn,kda
    in_turns.py finetune --model SmolLM2-135M --variants sm --modes eager

Prints a JSON object for each work and variant: the median milliseconds of each side in each type, and the
median of the rounds' ratios to PyTorch's fastest mode and type. The attention of gdn and kda is set against
the chunked forms of transformers, and any other against PyTorch's fused softmax. `finetune` is a step of a
Hugging Face model on 4 sequences of 256 tokens.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import peer_bench
import torch


def ours(args: argparse.Namespace, work: str, variant: str, dtype: str) -> float:
    def tacet(*words: object) -> dict:
        command = [args.tacet, *map(str, words), "--device", "cpu", "--json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    flags = ["--attention", variant, "--dtype", dtype]
    if work == "finetune":
        with tempfile.TemporaryDirectory() as folder:
            start, tuned = Path(folder, "start"), Path(folder, "tuned")
            tacet("import", args.model, "--out", start)
            sizes = ["--batch", 4, "--length", 256, "--steps", 6]
            text = Path(__file__).parents[2] / "docs/formulas.md"
            return tacet("train", "--from", start, "--data", text, *sizes, *flags, "--out", tuned)[
                "ms_per_step"
            ]
    what = ["attention", "--shape", "cpu"] if work == "attention" else ["step", "--preset", work]
    return tacet("bench", *what, *flags, "--rounds", 3)["ms"]


def theirs(args: argparse.Namespace, work: str, variant: str, mode: str, dtype: str) -> float:
    peer_bench.BF16 = dtype == "bf16"
    if mode == "flash":
        return peer_bench.time_attention("cpu", mode)["ms"]
    if work == "attention":
        return peer_bench.time_delta_rule("cpu", variant, mode)["ms"]
    torch.compiler.reset()
    if work == "finetune":
        return peer_bench.time_finetuning(args.model, mode)["ms"]
    return peer_bench.time_step(work, variant, mode)["ms"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="+", choices=["attention", "finetune", *peer_bench.MODELS])
    parser.add_argument("--tacet", type=Path, default=Path("build/tacet"))
    parser.add_argument("--model", type=Path, help="the folder of the model to fine-tune")
    parser.add_argument("--variants", default="sm,pn_fir_tau")
    parser.add_argument("--modes", default="eager,compiled")
    parser.add_argument("--dtypes", default="f32,bf16", help="PyTorch's; Tacet is timed in both")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if "finetune" in args.works and not args.model:
        parser.error("finetune needs --model")
    dtypes = ["f32", "bf16"]
    for work, variant in itertools.product(args.works, args.variants.split(",")):
        is_softmax = work == "attention" and variant not in peer_bench.DELTA_RULES
        modes = ["flash"] if is_softmax else args.modes.split(",")
        peers = list(itertools.product(modes, args.dtypes.split(",")))
        rounds = [
            {f"tacet {dtype}": ours(args, work, variant, dtype) for dtype in dtypes}
            | {" ".join(peer): theirs(args, work, variant, *peer) for peer in peers}
            for _ in range(args.rounds)
        ]
        ms = {name: round(statistics.median(each[name] for each in rounds), 1) for name in rounds[0]}
        best = min(map(" ".join, peers), key=ms.__getitem__)
        ratios = {
            dtype: round(statistics.median(each[best] / each[f"tacet {dtype}"] for each in rounds), 2)
            for dtype in dtypes
        }
        print(json.dumps({"work": work, "variant": variant, **ms, "times_as_fast": ratios}), flush=True)


if __name__ == "__main__":
    main()
