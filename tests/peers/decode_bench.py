#!/usr/bin/env python3
"""Time the decoding of a Llama-shaped model on the CPU: Tacet, transformers and llama.cpp, in turns.

    decode_bench.py build/tacet smollm2 [--llama-bench PATH]

Prints the median milliseconds a token. Loading is left out, as the difference of a long and a short sample.
llama.cpp gets the weights in f16, for which this needs `pip install gguf`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

SHORT, LONG = 32, 160  # under 32 tokens Tacet makes no bf16 copy, so the two would not load alike


def per_token(sample: Callable[[int], object]) -> float:
    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        sample(tokens)
        return time.perf_counter() - start

    sample(SHORT)  # the first run after a pause loads more slowly
    return (seconds(LONG) - seconds(SHORT)) / (LONG - SHORT) * 1e3


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True).stdout


def with_tacet(program: Path, run: Path, tokens: int) -> None:
    words = ["--prompt", "The", "--temperature", 0, "--device", "cpu", "--tokens", tokens]
    output_of(program, "sample", run, *words)


def with_transformers(model: torch.nn.Module, tokens: int) -> None:
    model.generate(torch.tensor([[504]]), min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0)


def with_llama_cpp(program: Path, file: Path) -> float:
    words = ["-p", 0, "-d", SHORT, "-n", LONG - SHORT, "-r", 1, "-t", torch.get_num_threads(), "-o", "json"]
    return 1e3 / json.loads(output_of(program, "-m", file, *words))[0]["avg_ts"]


def write_gguf(model: torch.nn.Module, file: Path) -> None:
    """Only fit for timing: it has no tokenizer, and rope's pairs are left in transformers' order."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = weight.detach().half() if weight.dim() == 2 else weight.detach()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tacet", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    load = partial(AutoModelForCausalLM.from_pretrained, args.folder)
    models = {dtype: load(dtype=dtype).eval() for dtype in (torch.float32, torch.bfloat16)}
    with tempfile.TemporaryDirectory() as scratch:
        run, file = Path(scratch, "run"), Path(scratch, "model.gguf")
        output_of(args.tacet, "import", args.folder, "--out", run)
        ways = {"tacet": partial(per_token, partial(with_tacet, args.tacet, run))}
        for dtype, model in models.items():
            ways[f"transformers, {dtype}"] = partial(per_token, partial(with_transformers, model))
        if args.llama_bench:
            write_gguf(models[torch.float32], file)
            ways["llama.cpp, f16"] = partial(with_llama_cpp, args.llama_bench, file)
        rounds = [{name: way() for name, way in ways.items()} for _ in range(args.rounds)]
    print(json.dumps({name: round(statistics.median(each[name] for each in rounds), 2) for name in ways}))


if __name__ == "__main__":
    main()
