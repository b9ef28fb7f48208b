"""Holds a checkpoint's learned tensors, which `from_pretrained` has no place for, until `patch`."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from ._parts import looks_up


def take(model: Any, state_dict: dict[str, Tensor] | None, files: list[str]) -> None:
    """Gives each attention module its tensors, from what `from_pretrained` is reading."""
    found: dict[str, dict[str, Tensor]] = {}
    for key, tensor in (state_dict or _read(files, lambda key: ".tacet." in key)).items():
        path, _, name = _without_base(model, key).partition(".tacet.")
        if name:
            found.setdefault(path, {})[name] = tensor.clone()  # the file may be written over
    modules = {_without_base(model, path): x for path, x in model.named_modules() if looks_up(x)}
    for path, module in modules.items():
        saved = _nearest(path, found)
        if saved and _nearest(saved, modules) == path:
            module._tacet_held = found[saved]


def take_late(model: Any, modules: list[Any]) -> None:
    """Reads them from the folder of a model that was loaded before `import tacet`.

    A model does not record which checkpoint it read, so one of its weights is compared with the folder's.
    """
    files = _weight_files(model)
    path = next(path for path, module in model.named_modules() if module is modules[0])
    name, witness = next(modules[0].named_parameters(_without_base(model, path)))
    saved = _read(files, lambda key: _without_base(model, key) == name)
    if not any(_differs(witness, tensor) for tensor in saved.values()):
        take(model, None, files)
        release(module for module in model.modules() if module not in modules)


def held(modules: Iterable[Any]) -> dict[Any, dict[str, Tensor]]:
    """By attention module, and then by name."""
    return {module: module._tacet_held for module in modules if hasattr(module, "_tacet_held")}


def release(modules: Iterable[Any]) -> None:
    for module in held(modules):
        del module._tacet_held


def _read(files: list[str], is_wanted: Callable[[str], bool]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for file in files:
        if str(file).endswith(".safetensors"):
            with safe_open(file, "pt") as tensors:
                found |= {key: tensors.get_tensor(key) for key in filter(is_wanted, tensors.keys())}
        else:
            pickled = torch.load(file, map_location="cpu", weights_only=True)
            found |= {key: pickled[key] for key in filter(is_wanted, pickled)}
    return found


def _without_base(model: Any, path: str) -> str:
    """A checkpoint with a head has that prefix, and one without does not."""
    return path.removeprefix(f"{model.base_model_prefix}.")


def _nearest(path: str, others: Iterable[str]) -> str:
    """Some models are saved under older names. This is the path with the same numbers and the most words."""

    def numbers(path: str) -> list[str]:
        return [word for word in path.split(".") if word.isdigit()]

    same_layer = [other for other in others if numbers(other) == numbers(path)]
    return min(same_layer, key=lambda other: len(set(other.split(".")) ^ set(path.split("."))), default="")


def _differs(weight: Tensor, saved: Tensor) -> bool:
    """Whether they differ by more than a change of type."""
    if weight.is_meta or not weight.is_floating_point():  # offloaded or quantised: there is no telling
        return False
    dtypes = (saved.dtype, torch.bfloat16, torch.float16)
    return not any(torch.equal(saved.to(dtype).to(weight), weight) for dtype in dtypes)


def _weight_files(model: Any) -> list[str]:
    """Only files that are here already."""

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
