"""Reads a patched model's learned tensors, which `from_pretrained` had no place for, from its checkpoint."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file


def load_learned(model: Any, modules: list[Any]) -> dict[Any, dict[str, Tensor]]:
    """By attention module, and then by name."""
    base = f"{model.base_model_prefix}."  # a checkpoint with a head has it, and one without does not
    paths = {module: path.removeprefix(base) for path, module in model.named_modules() if module in modules}
    witness_name, witness = next(modules[0].named_parameters(paths[modules[0]]))
    found: dict[str, dict[str, Tensor]] = {}
    for file in _weight_files(model):
        with safe_open(file, "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118
                if key.removeprefix(base) == witness_name and _differs(witness, tensors.get_tensor(key)):
                    _warn(f"the model's weights are not those of {file}")
                    return {}
                path, _, name = key.removeprefix(base).partition(".tacet.")
                if name:
                    found.setdefault(path, {})[name] = tensors.get_tensor(key)
    if model.name_or_path and not found:
        _warn(f"{model.name_or_path} holds none of the learned tensors in its plain checkpoint")
    return {module: found.get(_saved_path(path, list(found)), {}) for module, path in paths.items()}


def _saved_path(path: str, saved: list[str]) -> str:
    """Some models are saved under older names. A layer keeps its numbers, and most of its words."""

    def numbers(path: str) -> list[str]:
        return [word for word in path.split(".") if word.isdigit()]

    same_layer = [other for other in saved if numbers(other) == numbers(path)]
    return min(same_layer, key=lambda other: len(set(other.split(".")) ^ set(path.split("."))), default="")


def _differs(weight: Tensor, saved: Tensor) -> bool:
    """Beyond a change of type. A model does not record which of a folder's checkpoints it read, if any."""
    if weight.is_meta or not weight.is_floating_point():  # offloaded or quantised: there is no telling
        return False
    dtypes = (saved.dtype, torch.bfloat16, torch.float16)
    return not any(torch.equal(saved.to(dtype).to(weight), weight) for dtype in dtypes)


def _warn(cause: str) -> None:
    warnings.warn(
        f"{cause}, so the learned tensors begin at their start values; load_state_dict can still set them",
        stacklevel=5,
    )


def _weight_files(model: Any) -> list[str]:
    """Only files that are here already: `from_pretrained` has just read them."""

    def find(name: str) -> str | None:
        revision = getattr(model.config, "_commit_hash", None)
        try:
            return cached_file(model.name_or_path, name, revision=revision, local_files_only=True)
        except OSError:
            return None

    if not model.name_or_path:
        return []
    if whole := find(SAFE_WEIGHTS_NAME):
        return [whole]
    index = find(SAFE_WEIGHTS_INDEX_NAME)
    if index is None:
        return []
    shards = json.loads(Path(index).read_text())["weight_map"]
    return sorted({str(Path(index).with_name(shard)) for shard in shards.values()})
