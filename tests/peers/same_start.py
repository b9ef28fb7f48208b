#!/usr/bin/env python3
"""Train the preset `tiny` in Tacet and in PyTorch, from the same weights and on the same batches.

What then differs is the arithmetic, and not the luck of a seed.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

import attention
import torch
import torch.nn.functional as F
from tensor_files import load_file
from torch import Tensor

LAYERS, HEADS, LENGTH, BATCH, STEPS, WARM_UP, PEAK_RATE, LAST_RATE = 4, 4, 64, 12, 2000, 100, 1e-3, 1e-4
WORD = 2**64 - 1


def scramble(x: int) -> int:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
    return x ^ x >> 31


def random_word(key: int, counter: int) -> int:
    return scramble(scramble(key) + (counter + 1) * 0x9E3779B97F4A7C15 & WORD)


def window_start(seed: int, step: int, row: int, places: int) -> int:
    """As `Batches::at` draws it."""
    key = seed
    for number in (WORD, *b"batches", step, row):
        key = random_word(key ^ WORD, number)
    return random_word(key, 0) % places


def rate_at(step: int) -> float:
    if step < WARM_UP:
        return PEAK_RATE * (step + 1) / WARM_UP
    done = (step - WARM_UP) / (STEPS - WARM_UP)
    return LAST_RATE + (PEAK_RATE - LAST_RATE) * (1 + math.cos(math.pi * done)) / 2


def loss_of(weights: dict[str, Tensor], variant: str, windows: Tensor) -> Tensor:
    def norm(x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.gain"])

    def linear(x: Tensor, name: str) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"])

    x = weights["embedding"][windows[:, :-1]] + weights["positions"]
    for block in (f"blocks.{layer}" for layer in range(LAYERS)):
        packed = linear(norm(x, f"{block}.norm1"), f"{block}.qkv")
        inputs = dict(zip("qkv", packed.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4), strict=True))
        if "fourier" in variant:
            inputs["centre"] = weights[f"{block}.attention.centre"].exp()
        y = attention.attend(variant, inputs)
        x = x + linear(y.transpose(1, 2).flatten(2), f"{block}.out")
        x = x + linear(F.gelu(linear(norm(x, f"{block}.norm2"), f"{block}.up")), f"{block}.down")
    logits = F.linear(norm(x, "norm"), weights["embedding"])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def train(weights: dict[str, Tensor], variant: str, text: str, seed: int) -> list[float]:
    """The validation loss after each 250 steps."""
    ids = {letter: number for number, letter in enumerate(sorted(set(text)))}
    tokens, valid = torch.tensor([ids[letter] for letter in text]).tensor_split([int(0.9 * len(text))])
    groups = []
    for name, tensor in weights.items():
        decays = tensor.dim() == 2 and "centre" not in name
        groups.append({"params": [tensor.requires_grad_()], "weight_decay": 0.1 if decays else 0.0})
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    losses = []
    for step in range(STEPS):
        starts = [window_start(seed, step, row, len(tokens) - LENGTH) for row in range(BATCH)]
        adam.zero_grad()
        loss_of(weights, variant, tokens[torch.tensor(starts)[:, None] + torch.arange(LENGTH + 1)]).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        for group in adam.param_groups:
            group["lr"] = rate_at(step)
        adam.step()
        if (step + 1) % 250 == 0:
            with torch.no_grad():
                windows = valid.unfold(0, LENGTH + 1, LENGTH)
                total = sum(float(loss_of(weights, variant, part)) * len(part) for part in windows.split(64))
            losses.append(total / len(windows))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("text", type=Path)
    parser.add_argument("--attention", choices=["sm", "sm_fourier"], default="sm_fourier")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    command = [args.program, "train", "--preset", "tiny", "--device", "cpu", "--data", str(args.text)]
    command += ["--attention", args.attention, "--seed", str(args.seed)]
    command += ["--threads", str(torch.get_num_threads())]
    with tempfile.TemporaryDirectory() as folder:
        start, end = Path(folder, "start"), Path(folder, "end")
        no_step = ["--lr", "1e-30", "--stop-after", "1"]  # a step that f32 cannot see
        subprocess.run([*command, *no_step, "--out", start], check=True, capture_output=True)
        subprocess.run([*command, "--out", end], check=True, capture_output=True)
        weights = load_file(start / "model.safetensors")
        ours = [json.loads(line) for line in (end / "metrics.jsonl").read_text().splitlines()]
    theirs = train(weights, args.attention, args.text.read_text(encoding="utf-8"), args.seed)
    print("step   Tacet  PyTorch")
    for line, loss in zip(ours, theirs, strict=True):
        print(f"{line['step']:4}  {line['valid_loss']:.4f}  {loss:.4f}")


if __name__ == "__main__":
    main()
