"""Puts a variant under a model of the transformers library."""

import copy
import inspect
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

from . import _transformers
from ._catalogue import defined_formula, parsed
from ._checkpoint import load_learned
from ._layer import Attention

Model = TypeVar("Model", bound=nn.Module)


def patch(model: Model, variant: str | None = None, *, length: int = 0) -> Model:
    """Replaces a transformers model's attention in place, and returns the model.

    `variant` is one name, or one for each layer joined by "/". Each attention module gains a child `tacet`
    that owns the learned tensors, so make the optimiser afterwards. `length` is as for `Attention`.

    `save_pretrained` keeps the variant and those tensors. After `from_pretrained`, `patch(model)` brings
    both back.
    """
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"model must be a transformers.PreTrainedModel, not {type(model).__name__}")
    modules = _attention_modules(model)
    saved = getattr(model.config, "tacet", None)
    names, formulas = _chosen(variant, saved, len(modules))
    layers = {
        path: _layer_for(module, name, formula, length)
        for (path, module), name, formula in zip(modules.items(), names, formulas, strict=True)
    }
    is_patched = all(hasattr(module, "tacet") for module in modules.values())
    if is_patched:
        for path, module in modules.items():
            _carry_over(module.tacet.state_dict(), layers[path])
    elif saved is not None and saved["has_tensors"]:
        for path, tensors in load_learned(model, list(modules)).items():
            _carry_over(tensors, layers[path])

    _unshare_config(model)
    model.set_attn_implementation(_transformers.NAME)
    if model.config._attn_implementation != _transformers.NAME:
        raise ValueError(f"model is a {type(model).__name__}, which does not let its attention be replaced")
    for path, module in modules.items():
        _transformers.attach(module, layers[path])
    if not is_patched:
        model.base_model.register_forward_pre_hook(_transformers.before_model, with_kwargs=True)
    has_tensors = any(layer.state_dict() for layer in layers.values())
    model.config.tacet = {"variants": names, "formulas": formulas, "has_tensors": has_tensors}
    return model


def _attention_modules(model: PreTrainedModel) -> dict[str, Any]:
    """By path: those that look their attention up in the library's table."""

    def looks_up(module: nn.Module) -> bool:
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names

    kind = type(model).__name__
    modules = {path: module for path, module in model.named_modules() if looks_up(module)}
    if not modules:
        raise ValueError(f"model is a {kind}, which does not let its attention be replaced")
    if any(getattr(model.config, flag, False) for flag in ("is_encoder_decoder", "add_cross_attention")):
        raise ValueError(f"model is a {kind} with cross-attention, but only self-attention can be patched")
    if any(getattr(module, "config", None) is not model.config for module in modules.values()):
        raise ValueError(f"model is a {kind}, which holds other models; patch the one that you mean")
    return modules


def _chosen(variant: str | None, saved: dict[str, Any] | None, count: int) -> tuple[list[str], list[str]]:
    """Each layer's variant, and the text of its formula."""
    if variant is None:
        if saved is None:
            raise TypeError("variant is needed, since this model has never been patched")
        return saved["variants"], saved["formulas"]
    if not isinstance(variant, str):
        raise TypeError(f"variant must be a name such as 'pn_fir_tau', not a {type(variant).__name__}")
    names = variant.split("/") if "/" in variant else [variant] * count
    if len(names) != count:
        raise ValueError(f"variant names {len(names)} layers, but the model has {count}")
    kept = dict(zip(saved["variants"], saved["formulas"], strict=True)) if saved else {}
    return names, [parsed(name, defined_formula(name) or kept.get(name, "")).formula for name in names]


def _layer_for(module: Any, variant: str, formula: str, length: int) -> Attention:
    old: Attention | None = getattr(module, "tacet", None)
    if old is not None and (old._variant, old._formula) == (variant, formula):
        return old  # an optimiser may hold its parameters
    if parsed(variant, formula).presence_floor is not None:
        raise ValueError(f"variant '{variant}' has the part 'o', which changes a whole block; drop it")
    config = module.config
    heads = config.num_attention_heads
    head_width = getattr(module, "head_dim", None) or getattr(
        module, "qk_head_dim", config.hidden_size // heads
    )
    layer = Attention(
        variant, heads, head_width, token_width=config.hidden_size, length=length, _formula=formula
    )
    beside = next(module.parameters())
    dtype = torch.float64 if beside.dtype == torch.float64 else torch.float32  # bf16 would lose small updates
    layer.to(beside.device, dtype).train(module.training).reset_parameters()
    return layer


def _carry_over(tensors: dict[str, torch.Tensor], layer: Attention) -> None:
    """Those of the same name and shape."""
    own = layer.state_dict()
    layer.load_state_dict(
        {name: x for name, x in tensors.items() if name in own and own[name].shape == x.shape}, strict=False
    )


def _unshare_config(model: PreTrainedModel) -> None:
    """Models that were made from one config share it, and the others must keep their attention."""
    shared = model.config
    own = copy.deepcopy(shared)
    sharers: list[Any] = [module for module in model.modules() if getattr(module, "config", None) is shared]
    for module in sharers:
        module.config = own
