#!/usr/bin/env python3
"""A model's perplexity in transformers, on the tokens and windows that `tacet eval` scores."""

import argparse
import math
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("text", type=Path)
parser.add_argument("--length", type=int, default=256)
arguments = parser.parse_args()

tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
ids = torch.tensor(tokenizer.encode(arguments.text.read_text(encoding="utf-8"), add_special_tokens=False).ids)
model = AutoModelForCausalLM.from_pretrained(arguments.folder, dtype=torch.float32).eval()
total = 0.0
with torch.no_grad():
    for inputs, targets in zip(
        ids[:-1].split(arguments.length), ids[1:].split(arguments.length), strict=True
    ):
        logits = model(inputs[None]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
loss = total / (len(ids) - 1)
print(f"loss {loss:.5f}, perplexity {math.exp(loss):.3f}, over {len(ids) - 1} tokens")
