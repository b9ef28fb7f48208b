#!/usr/bin/env python3
"""Hold import and export to transformers, for GPT-2, Llama, Qwen2 and Qwen3.

    models.py BUILD [--model FOLDER]

BUILD is a build with the tests. The trained model is HuggingFaceTB/SmolLM2-135M, downloaded unless FOLDER
is given. Logits must agree within 1e-3. Prints each finding, and exits 1 if one is a failure.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from gpt2 import PROSE, ask_tacet, report
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMALL = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 24, "intermediate_size": 40}
SMALL |= {"num_key_value_heads": 2, "vocab_size": 49152, "rms_norm_eps": 1e-3}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
RANDOM_MODELS = [
    ("llama", torch.float32, {"attention_bias": True, "mlp_bias": True, "head_dim": 10, "rope_theta": 50.0}),
    ("llama", torch.float16, {"tie_word_embeddings": True}),
    ("qwen2", torch.bfloat16, SLIDING),
    ("qwen3", torch.float32, {"head_dim": 16, "attention_bias": True} | SLIDING),
    ("qwen3", torch.bfloat16, {"head_dim": 8, "tie_word_embeddings": True, "rope_theta": 1e6}),
]
TRAINED_HERE = [
    "--preset tiny",
    "--preset spectral --kv-heads 2 --mlp relu2 --mlp-width 50 --positions none --attention sm:gain=2",
    "--preset modern",
    "--preset modern --tokenizer byte --window 5/0 --head-width 6 --attention sm:theta=30",
    "--preset modern --qk-norm off --kv-heads 1",
]


class Checker:
    def __init__(self, build: Path, scratch: Path):
        self.build, self.scratch, self.passed = build, scratch, True
        self.text = scratch / "text.txt"
        self.text.write_text(PROSE * 40, encoding="utf-8")

    def tacet(self, *words: str | Path) -> None:
        done = subprocess.run([self.build / "tacet", *words], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)

    def note(self, passed: bool, finding: str) -> None:
        self.passed &= report(passed, finding)

    def same_logits(self, run: Path, folder: Path, tokens: list[int], label: str) -> None:
        model, loading = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.note(not any(loading.values()), f"{label}: transformers finds just the tensors that it needs")
        ids = torch.tensor([tokens[: min(200, model.config.max_position_embeddings)]])
        save_file({"ids": ids}, self.scratch / "in.safetensors")
        found = ask_tacet(self.build, self.scratch / "in.safetensors", run=run, text=self.text)
        with torch.no_grad():
            expected = model.eval()(ids).logits
        error, size = (found["logits"] - expected).abs().max().item(), expected.abs().max().item()
        self.note(found["tokens"].tolist() == tokens, f"{label}: {len(tokens)} token ids")
        self.note(error < 1e-3 < size / 100, f"{label}: logits up to {size:.1f} differ by {error:.1e}")

    def export(self, run: Path, label: str) -> Path:
        folder = self.scratch / "exported"
        self.tacet("export", run, "--out", folder, "--force")
        text = self.text.read_text(encoding="utf-8")
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer(text, verbose=False)["input_ids"]
        self.note(tokenizer.decode(tokens) == text, f"{label}, exported: the ids decode to the text")
        self.same_logits(run, folder, tokens, f"{label}, exported")
        return folder

    def there_and_back(self, folder: Path, label: str) -> None:
        first, second = self.scratch / "first", self.scratch / "second"
        self.tacet("import", folder, "--out", first, "--force")
        tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROSE * 40).ids
        self.same_logits(first, folder, tokens, label)
        self.tacet("import", self.export(first, label), "--out", second, "--force")
        before, after = (load_file(run / "model.safetensors") for run in (first, second))
        same = before.keys() == after.keys() and all(
            torch.equal(before[name], after[name]) for name in before
        )
        self.note(same, f"{label}: imported again, it has the same weights")

    def random_model(self, model_type: str, dtype: torch.dtype, settings: dict, tokenizer: Path) -> None:
        """In shards, and with gains and biases that differ, so that a row out of place shows."""
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
        for weight in model.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        model.to(dtype).save_pretrained(folder, max_shard_size="1MB")
        shutil.copy(tokenizer, folder)
        if model_type.startswith("qwen"):  # their classes give it Qwen's own split, and NFC
            AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
        self.there_and_back(folder, f"a random {model_type} in {dtype}")

    def trained_here(self, flags: str) -> None:
        run = self.scratch / "trained"
        small = "--device cpu --layers 2 --width 32 --length 32 --batch 4 --steps 40 --lr 1e-2 --force"
        self.tacet("train", "--data", self.text, "--out", run, *small.split(), *flags.split())
        self.export(run, flags)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    files = ["*.json", "*.safetensors", "merges.txt"]
    model = arguments.model or Path(snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files))
    with tempfile.TemporaryDirectory() as name:
        checker = Checker(arguments.build.resolve(), Path(name))
        for model_type, dtype, settings in RANDOM_MODELS:
            checker.random_model(model_type, dtype, SMALL | settings, model / "tokenizer.json")
        gpt2 = {"n_layer": 2, "n_head": 3, "n_embd": 24, "n_inner": 40, "layer_norm_epsilon": 1e-2}
        checker.random_model("gpt2", torch.float32, gpt2, model / "tokenizer.json")
        for flags in TRAINED_HERE:
            checker.trained_here(flags)
        checker.there_and_back(model, "the trained model")
    return 0 if checker.passed else 1


if __name__ == "__main__":
    sys.exit(main())
