#!/usr/bin/env python3
"""Hold import and export to transformers, for GPT-2, Llama, Qwen2, Qwen3 and SmolLM3.

    models.py BUILD [--model FOLDER]

BUILD is a build with the tests. The trained model is HuggingFaceTB/SmolLM2-135M, downloaded unless FOLDER
is given. Logits must agree within 1e-3. Prints each finding, and exits 1 if one is a failure.
"""

import argparse
import json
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
from transformers import AddedToken, AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMALL = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 24, "intermediate_size": 40}
SMALL |= {"num_key_value_heads": 2, "vocab_size": 49152, "rms_norm_eps": 1e-3}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64, "rope_theta": 500.0}
SMOLLM3 = {"pad_token_id": None, "bos_token_id": 0, "eos_token_id": 0}
RANDOM_MODELS = [
    ("llama", torch.float32, {"attention_bias": True, "mlp_bias": True, "head_dim": 10, "rope_theta": 50.0}),
    ("llama", torch.float16, {"tie_word_embeddings": True}),
    ("qwen2", torch.bfloat16, SLIDING),
    ("qwen3", torch.float32, {"head_dim": 16, "attention_bias": True} | SLIDING),
    ("qwen3", torch.bfloat16, {"head_dim": 8, "tie_word_embeddings": True, "rope_theta": 1e6}),
    ("llama", torch.float32, {"head_dim": 16, "rope_parameters": LLAMA3}),
    ("smollm3", torch.float32, SMOLLM3 | {"num_hidden_layers": 8}),
    ("smollm3", torch.bfloat16, SMOLLM3 | SLIDING | {"no_rope_layers": [0, 1, 0], "mlp_bias": True}),
]
TRAINED_HERE = [
    "--preset tiny",
    "--preset spectral --kv-heads 2 --mlp relu2 --mlp-width 50 --positions none --attention sm:gain=2",
    "--preset modern",
    "--preset modern --tokenizer byte --window 5/0 --head-width 6 --attention sm:theta=30",
    "--preset modern --qk-norm off --kv-heads 1",
    "--preset modern --qk-norm off --attention sm/sm_nope --window 5/0",
]
TEMPLATE = "{% for message in messages %}<think>{{ message.content }}</think>{{ eos_token }}{% endfor %}"


def seen_by_transformers(folder: Path) -> dict:
    """All that a round trip must keep."""
    config = AutoConfig.from_pretrained(folder).to_dict()
    for key in ("_name_or_path", "dtype", "n_ctx"):
        config.pop(key, None)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    seen = config | {
        "generation": AutoModelForCausalLM.from_pretrained(folder).generation_config.to_dict(),
        "special tokens": tokenizer.special_tokens_map,
        "added tokens": {id_: repr(token) for id_, token in tokenizer.added_tokens_decoder.items()},
        "templates": tokenizer.chat_template,
        "limits": (tokenizer.model_max_length, tokenizer.padding_side),
    }
    if tokenizer.chat_template:
        chat = tokenizer.apply_chat_template([{"role": "user", "content": "An oboe"}], return_dict=False)
        seen["chat"] = (chat, tokenizer.decode(chat, skip_special_tokens=True))
    return seen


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
        found = ask_tacet(self.build, self.scratch / "in.safetensors", run, self.text)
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

    def same_settings(self, source: Path, exported: Path, label: str) -> None:
        before, after = seen_by_transformers(source), seen_by_transformers(exported)
        changed = sorted(key for key in before | after if before.get(key) != after.get(key))
        self.note(not changed, f"{label}, exported: of {len(before)} settings, these changed: {changed}")

    def there_and_back(self, folder: Path, label: str) -> None:
        first, second = self.scratch / "first", self.scratch / "second"
        self.tacet("import", folder, "--out", first, "--force")
        tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROSE * 40).ids
        self.same_logits(first, folder, tokens, label)
        exported = self.export(first, label)
        if (folder / "tokenizer_config.json").exists():
            self.same_settings(folder, exported, label)
        self.tacet("import", exported, "--out", second, "--force")
        before, after = (load_file(run / "model.safetensors") for run in (first, second))
        same = before.keys() == after.keys() and all(
            torch.equal(before[name], after[name]) for name in before
        )
        self.note(same, f"{label}: imported again, it has the same weights")

    def random_model(self, model_type: str, dtype: torch.dtype, settings: dict, tokenizer: Path) -> Path:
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
        return folder

    def older_config(self, tokenizer: Path) -> None:
        """Llama 3.2's own spelling of its rope, and then an empty `rope_scaling` beside the newer one."""
        folder = self.random_model("llama", torch.float32, SMALL | {"rope_parameters": LLAMA3}, tokenizer)
        config = json.loads((folder / "config.json").read_text())
        scaling = config.pop("rope_parameters")
        older = {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
        for spelling in (older, {"rope_scaling": {}, "rope_parameters": LLAMA3}):
            (folder / "config.json").write_text(json.dumps(config | spelling))
            self.there_and_back(folder, f"a llama with {' and '.join(spelling)}")

    def chat_model(self, tokenizer_file: Path) -> None:
        """Its tokenizer is saved after a padded call, and it is fine-tuned on short windows."""
        folder = self.scratch / "chat"
        folder.mkdir()
        shutil.copy(tokenizer_file, folder)
        tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", model_max_length=8192)
        tokenizer.add_special_tokens({"eos_token": "<|end|>", "pad_token": "<|pad|>"})
        tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
        tokenizer.chat_template = {"default": TEMPLATE, "tool_use": "{{ tools }}"}
        tokenizer(["a", PROSE], padding="max_length", truncation=True, max_length=9)
        tokenizer.save_pretrained(folder)
        settings = SMALL | {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
        settings |= {"eos_token_id": [tokenizer.eos_token_id, 0], "pad_token_id": tokenizer.pad_token_id}
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **settings))
        model.generation_config.update(do_sample=True, temperature=0.6)
        model.save_pretrained(folder)

        imported, tuned = self.scratch / "imported", self.scratch / "tuned"
        self.tacet("import", folder, "--out", imported)
        briefly = "--device cpu --steps 3 --lr 0.05 --batch 1 --length 64"
        self.tacet("train", "--from", imported, "--data", self.text, "--out", tuned, *briefly.split())
        self.same_settings(folder, self.export(tuned, "a fine-tuned chat model"), "a fine-tuned chat model")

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
        checker.older_config(model / "tokenizer.json")
        checker.chat_model(model / "tokenizer.json")
        for flags in TRAINED_HERE:
            checker.trained_here(flags)
        checker.there_and_back(model, "the trained model")
    return 0 if checker.passed else 1


if __name__ == "__main__":
    sys.exit(main())
