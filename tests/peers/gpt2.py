#!/usr/bin/env python3
"""Compare Tacet with Hugging Face's libraries: GPT-2's logits, its tokenizer, and safetensors files.

    gpt2.py BUILD [--model FOLDER] [--text FILE]

BUILD is a build with the tests. The model is distilbert/distilgpt2, downloaded unless FOLDER is given.
Logits must agree within 1e-3 and token ids exactly. Prints each finding, and exits 1 if one is a failure.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AddedToken, AutoTokenizer, GPT2Config, GPT2LMHeadModel

PROSE = (
    "The orchestra's oboist counted forty-two bars of rest, sighed, and didn't come in.\n\nNaïve? 是的 🎻 "
)
LETTERS = " \t\n\x0b\x0c\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u3000\ufeff'’.,!<|>٣Ⅷ½ßİ"
WORDS = "'s 'S 't 're 've 'm 'll 'd the The ing 123 e\u0301 привет 日本語 한글 हिन्दी 👩‍🔬 <|endoftext|>"
ATOMS = [*LETTERS, *WORDS.split(), " ", "  ", "\n\n", "a" * 70]
FLOATS = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2"
TYPES = f"{FLOATS} int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool".split()


def report(passed: bool, finding: str) -> bool:
    print("ok  " if passed else "FAIL", finding, flush=True)
    return passed


def awkward_text() -> str:
    """Over a megabyte, so that it is read in pieces. It has no letter newer than Unicode 14."""
    draw = random.Random(0)
    blocks = [
        (0x20, 0x7E),
        (0xA0, 0x52F),
        (0x900, 0x97F),
        (0x2000, 0x2BFF),
        (0x3040, 0x30FF),
        (0x1F300, 0x1F64F),
    ]
    pieces = (
        draw.choice(ATOMS) if draw.random() < 0.8 else chr(draw.randint(*draw.choice(blocks)))
        for _ in range(300_000)
    )
    long_word = "".join(draw.choices("aeinrst", k=200_000))
    return PROSE + "".join(pieces) + long_word


def ask_tacet(build: Path, inputs: Path, *run_and_text: Path) -> dict[str, torch.Tensor]:
    """What the library computes; see ask_tacet.cpp."""
    out = inputs.with_name("out.safetensors")
    subprocess.run([build / "ask_tacet", "tensors", inputs, out, *run_and_text], check=True)
    return {name: tensor.clone() for name, tensor in load_file(out).items()}


def check_files(build: Path, scratch: Path) -> bool:
    values = torch.tensor([[0, 1, 2.5], [7, 96, 0.125]])
    sent = {name: values.to(getattr(torch, name)) for name in TYPES}
    sent |= {"scalar": torch.tensor(3.0), "empty": torch.zeros(0, 4)}
    halves = torch.arange(65536, dtype=torch.int32).to(torch.uint16).view(torch.float16)
    sent["every half"] = halves[~halves.isnan()]
    save_file(sent, scratch / "in.safetensors", {"format": "pt"})
    back = ask_tacet(build, scratch / "in.safetensors")
    wrong = [name for name in sent if not torch.equal(sent[name].double(), back[name].double())]
    return report(not wrong, f"{len(sent)} kinds of tensor went there and back; changed: {wrong}")


def check_model(build: Path, scratch: Path, folder: Path, text: str, label: str) -> bool:
    run, text_file = scratch / "run", scratch / "text.txt"
    subprocess.run(
        [build / "tacet", "import", folder, "--out", run, "--force"], check=True, stdout=subprocess.DEVNULL
    )
    model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = AutoTokenizer.from_pretrained(folder)(text, verbose=False)["input_ids"]
    ids = torch.tensor([tokens[: min(200, model.config.n_positions)]])
    text_file.write_bytes(text.encode())
    save_file({"ids": ids}, scratch / "in.safetensors")
    found = ask_tacet(build, scratch / "in.safetensors", run, text_file)
    with torch.no_grad():
        error = (found["logits"] - model(ids).logits).abs().max().item()
    same_ids = report(found["tokens"].tolist() == tokens, f"{label}: {len(tokens)} token ids")
    return report(error < 1e-3, f"{label}: logits of {ids.numel()} tokens differ by {error:.1e}") and same_ids


def save_small_model(folder: Path, tokenizer: Path) -> None:
    """What the real one is not: untied, with the exact GELU, in f16, and freshly from `save_pretrained`."""
    torch.manual_seed(0)
    config = GPT2Config.from_dict(
        {"n_layer": 2, "n_head": 3, "n_embd": 24, "n_positions": 40, "initializer_range": 0.3}
        | {"activation_function": "gelu", "tie_word_embeddings": False}
    )
    GPT2LMHeadModel(config).half().save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)


def save_changed_tokenizer(folder: Path, source: Path, prefix_space: bool) -> None:
    """With added tokens of every kind, and with the source's vocab.json left beside the new files."""
    shutil.copytree(source, folder)
    tokenizer = AutoTokenizer.from_pretrained(source, add_prefix_space=prefix_space)
    tokenizer.add_special_tokens({"pad_token": "123", "additional_special_tokens": ["<|", "日本"]})
    tokenizer.add_tokens([AddedToken("ing", lstrip=True), AddedToken("'re", rstrip=True), "! ", "語", "本語"])
    tokenizer.save_pretrained(folder)
    config = GPT2Config(n_layer=1, n_head=1, n_embd=8, n_positions=40, vocab_size=len(tokenizer))
    (folder / "model.safetensors").unlink()
    GPT2LMHeadModel(config).save_pretrained(folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--text", type=Path, help="more text to tokenize")
    arguments = parser.parse_args()
    files = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
    model = arguments.model or Path(snapshot_download("distilbert/distilgpt2", allow_patterns=files))
    text = PROSE * 6 + (arguments.text.read_text(encoding="utf-8") if arguments.text else "") + awkward_text()
    with tempfile.TemporaryDirectory() as name:
        build, scratch = arguments.build.resolve(), Path(name)
        save_small_model(scratch / "small", model)
        results = [
            check_files(build, scratch),
            check_model(build, scratch, scratch / "small", PROSE * 2, "a small untied model"),
            check_model(build, scratch, model, text, "the trained model"),
        ]
        for prefix_space in (False, True):
            folder = scratch / f"prefix space {prefix_space}"
            save_changed_tokenizer(folder, model, prefix_space)
            results.append(check_model(build, scratch, folder, text, f"added tokens, {folder.name}"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
