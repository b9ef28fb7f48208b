#!/usr/bin/env python3
"""Compare Tacet's tokenizers with Hugging Face's, both as they are read and as they are exported.

    tokenizers_check.py BUILD [--model FOLDER]

BUILD is a build with the tests. The real tokenizer is HuggingFaceTB/SmolLM2-135M's, downloaded unless FOLDER
is given. The others are trained here, with the steps of Qwen, Llama 3 and more. Ids must agree exactly.
Prints each finding, and exits 1 if one is a failure.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split
from transformers import AutoTokenizer

LLAMA = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA.replace("{1,3}", "")
BY_CASE = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{Lu}+|\d{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s+$|\s+(?!\S)|\s+"
)
BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
BEGIN, END = "<|begin_of_text|>", "<|end_of_text|>"

LETTERS = "     \t\n\n\r\0\x04\x0b\x0c\x1d\x85\xa0\u1680\u180e\u2000\u200b\u2028\u3000\ufeff'’.,!/-=<|>٣Ⅷ½ßİſ"
MARKS = "\u0301\u0323\u0338\u0344\u093c\u0958\u212b\u1100\u1161\u11a7\u11a8\uac00\U00040000"
WORDS = "'s 'S 'ſ 't 'RE 've 'm 'Ll 'd the The ing 1 123 20261 e e\u0301 привет 日本語 한글 हिन्दी 👩‍🔬 <unk>"
ATOMS = [
    *LETTERS,
    *MARKS,
    *WORDS.split(),
    "  ",
    "\r\n",
    "\n\n",
    "\n = ",
    " = \n",
    "<|endoftext|>",
    "<think>",
    END,
]
BLOCKS = [(0x20, 0x7E), (0xA0, 0x52F), (0x900, 0x97F), (0x2000, 0x2BFF), (0x3040, 0x30FF), (0x1F300, 0x1F64F)]


def awkward_text(seed: int, atoms: int) -> str:
    """It has no letter newer than Unicode 14, and no combining mark newer than Unicode 9."""
    draw = random.Random(seed)
    return "".join(
        draw.choice(ATOMS) if draw.random() < 0.85 else chr(draw.randint(*draw.choice(BLOCKS)))
        for _ in range(atoms)
    )


def long_runs(length: int) -> str:
    return "".join(f"{letter * length}x " for letter in "a \n7.\u0301語")


def trained(*steps, use_regex=False, prefix_space=False, nfc=False) -> Tokenizer:
    """Its merges are learned on uncut text, so that a chunk that is cut wrongly shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator((awkward_text(seed, 20) for seed in range(1000)), trainer)
    tokenizer.pre_tokenizer = Sequence(
        [*steps, ByteLevel(add_prefix_space=prefix_space, use_regex=use_regex)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", BEGIN, END])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def like_llama() -> Tokenizer:
    """With merges missing, so that `ignore_merges` matters, and with the rest out of their learned order."""
    file = json.loads(trained(Split(Regex(LLAMA), "isolated")).to_str())
    merges = file["model"]["merges"]
    file["model"] |= {"ignore_merges": True, "merges": random.Random(0).sample(merges, len(merges) * 3 // 4)}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    begin = processors.TemplateProcessing(
        f"{BEGIN} $A", special_tokens=[(BEGIN, tokenizer.token_to_id(BEGIN))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), begin])
    return tokenizer


def with_awkward_tokens(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_tokens([AddedToken("ing", lstrip=True), AddedToken("'ve", rstrip=True), "가 ", "! "])
    return tokenizer


def other_pipelines() -> dict[str, Tokenizer]:
    pipelines = {
        "NFC and added tokens": with_awkward_tokens(trained(Split(Regex(QWEN), "isolated"), nfc=True)),
        "matches kept": trained(Split(Regex(LLAMA), "removed", invert=True)),
        "runs of digits, prefix space": trained(Digits(), use_regex=True, prefix_space=True),
        "three splits": trained(
            *(Split(Regex(r), "isolated") for r in (r"\p{N}{1,3}", "[一-龥぀-ヿ]+", BY_CASE))
        ),
    }
    for behavior in BEHAVIORS:
        pipelines[f"a string, {behavior}"] = trained(Split(".", behavior), Split(" ", behavior))
        pipelines[f"inverted, {behavior}"] = trained(Split(Regex(r"\p{L}"), behavior, invert=True))
    return pipelines


def report(label: str, findings: dict[str, bool]) -> bool:
    wrong = [name for name, holds in findings.items() if not holds]
    print(f"FAIL {label}: {', '.join(wrong)}" if wrong else f"ok   {label}", flush=True)
    return not wrong


def ask_tacet(build: Path, folder: Path, text: str) -> dict:
    """Encodes the text by the tokenizer in folder/source, and exports that; see ask_tacet.cpp."""
    (folder / "text.txt").write_bytes(text.encode())
    subprocess.run([build / "ask_tacet", "tokenizer", folder], check=True)
    return json.loads((folder / "found.json").read_bytes())


def export_findings(folder: Path, text: str, found: dict, model_type: str) -> dict[str, bool]:
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    exported = AutoTokenizer.from_pretrained(folder)
    return {
        "ids in pieces": found["pieces"] == found["ids"],
        f"exported ids as {model_type}": exported(text)["input_ids"] == found["begin"] + found["ids"],
        f"exported text as {model_type}": exported.decode(found["ids"]) == found["decoded"],
    }


def check_file(build: Path, folder: Path, text: str, model_type: str) -> bool:
    found = ask_tacet(build, folder, text)
    ids = Tokenizer.from_file(str(folder / "source/tokenizer.json")).encode(text).ids
    findings = {"ids": ids == found["begin"] + found["ids"]} | export_findings(
        folder, text, found, model_type
    )
    return report(f"{folder.name}, {len(ids)} ids", findings)


def check_trained(build: Path, folder: Path, tokenizer: Tokenizer, text: str, model_type: str) -> bool:
    (folder / "source").mkdir(parents=True)
    tokenizer.save(str(folder / "source/tokenizer.json"))
    return check_file(build, folder, text, model_type)


def check_own(build: Path, folder: Path, tokens: list[str], text: str) -> bool:
    (folder / "source").mkdir(parents=True)
    vocabulary = {"kind": folder.name, "tokens": tokens, "merges": []}
    (folder / "source/vocabulary.json").write_text(json.dumps(vocabulary))
    found = ask_tacet(build, folder, text)
    findings = {}
    for model_type in ("gpt2", "llama", "qwen3"):
        findings |= export_findings(folder, text, found, model_type)
    return report(f"{folder.name}, {len(found['ids'])} ids", findings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    model = arguments.model or snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=["*.json"])
    short = awkward_text(-1, 10_000)
    long = awkward_text(-2, 60_000) + long_runs(20_000)
    words = ["<pad>", "<unk>", "<bos>", "<eos>", *sorted({"=", "<unk>", *short.split()[::2]})]
    with tempfile.TemporaryDirectory() as name:
        build, scratch = arguments.build.resolve(), Path(name)
        shutil.copytree(model, scratch / "SmolLM2/source", ignore=shutil.ignore_patterns("*.safetensors"))
        qwen = trained(Split(Regex(QWEN), "isolated"), nfc=True)
        results = [
            check_file(build, scratch / "SmolLM2", long, "llama"),
            check_trained(build, scratch / "like Qwen", qwen, long, "qwen3"),
            check_trained(build, scratch / "like Llama 3", like_llama(), long, "llama"),
            check_own(build, scratch / "char", sorted(set(short)), short),
            check_own(build, scratch / "byte", [], short),
            check_own(build, scratch / "word", words, short),
        ]
        for label, tokenizer in other_pipelines().items():
            results.append(check_trained(build, scratch / label, tokenizer, short, "gpt2"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
