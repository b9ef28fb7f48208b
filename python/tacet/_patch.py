"""Puts a variant under a model of the transformers library."""

from typing import Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

from . import _checkpoint, _parts, _peft, _shared, _transformers
from ._catalogue import formula_of, unpacked
from ._layer import Attention
from ._plan import Plan, Traits, as_saved, plan_for, resolved
from ._trial import study

Model = TypeVar("Model", bound=nn.Module)
Record = dict[str, Any]  # what a config keeps of a patch: "variants", "formulas" and "has_tensors"


def patch(model: Model, variant: str | None = None, *, length: int = 0, reset: bool = False) -> Model:
    """Replaces the attention of a transformers model or a PeftModel in place, and returns the model.

    `variant` is one name, or one for each layer joined by "/". Each attention module gains a child `tacet`
    that owns the learned tensors, so make the optimiser afterwards. `length` is as for `Attention`.

    `save_pretrained` keeps the variant and those tensors. After `from_pretrained`, `patch(model)` brings
    both back, unless `reset` asks for the tensors' start values. What cannot be done exactly raises
    NotImplementedError.
    """
    inner = _peft.base_model(model)
    if not isinstance(inner, PreTrainedModel):
        raise TypeError(f"model must be a transformers.PreTrainedModel, not {type(model).__name__}")
    if variant is not None and not isinstance(variant, str):
        raise TypeError(f"variant must be a name such as 'pn_fir_tau', not a {type(variant).__name__}")
    whole = _parts.outermost(inner)
    parts = list(_parts.patched_parts(inner).values()) if variant is None else [_parts.language_model(inner)]
    if not parts:
        raise TypeError("variant is needed, since this model has never been patched")
    _peft.refuse_several_adapters(whole, variant)
    for part in parts:
        patch_part(whole, part, variant, getattr(part.config, "tacet", None), length, reset)
    _peft.join_adapters(whole)
    return model


def upgrade(part: Any) -> None:
    """Migrates a model that the first release pickled whole. Its modules have layers, but no plans."""
    old_marks = [vars(module).pop("_tacet_has_filter", None) for module in part.modules()]
    if any(mark is not None for mark in old_marks):
        patch_part(None, part, None, part.config.tacet)


def patch_part(
    whole: Any, part: Any, variant: str | None, saved: Record | None, length: int = 0, reset: bool = False
) -> None:
    """Makes every check before it changes anything, so a refusal leaves the model as it was.

    `part` is a model with one config. `whole` holds it or is it, and is None while it is being unpickled.
    """
    candidates = _parts.attention_modules(part)
    is_patched = hasattr(part, "_tacet_style")
    if is_patched:
        style = part._tacet_style
        traits = {module: module._tacet_plan.traits for module in candidates if hasattr(module, "tacet")}
    else:
        style, traits = study(part, candidates)
    modules = [module for module in candidates if module in traits]
    before = _saved_layers(saved, candidates, modules)
    if not is_patched:
        trained = dict(zip(modules, before, strict=False))
    else:
        trained = {module: module._tacet_trained for module in modules if module._tacet_trained}

    plans, layers, records = {}, {}, []
    for module, (name, formula) in zip(modules, _chosen(variant, before, len(modules)), strict=True):
        if (name, formula) == trained.get(module):
            name = as_saved(name, formula)
        elif variant is not None:
            name = resolved(traits[module], name, formula, trained.get(module))
        plans[module] = plan_for(traits[module], name, formula)
        layers[module] = _layer_for(module, plans[module], formula, length)
        records.append((name, formula))
    plans = dict(
        zip(modules, _shared.connected(part, list(plans.values()), list(layers.values())), strict=True)
    )
    has_tensors = any(layer.state_dict() for layer in layers.values())
    if reset:
        for layer in layers.values():
            layer.reset_parameters()
    elif has_tensors:
        for module, found in _trained_tensors(whole, part, layers).items():
            _carry_over(found, layers[module])

    if whole is not None:
        _parts.unshare_configs(whole)
    _checkpoint.release(candidates)
    part.config._attn_implementation_internal = style
    part._tacet_style = style
    _shared.install(part, list(plans.values()))
    for module in modules:
        if not is_patched:
            module.register_forward_pre_hook(_transformers.before_module, with_kwargs=True)
        if not is_patched or layers[module] is not _peft.active_layer(module.tacet):
            module.tacet = layers[module]
        module._tacet_plan = plans[module]
        module._tacet_trained = trained.get(module)
    part.config.tacet = {
        "variants": [name for name, _ in records],
        "formulas": [formula for _, formula in records],
        "has_tensors": has_tensors,
    }


def _saved_layers(saved: Record | None, candidates: list[Any], modules: list[Any]) -> list[tuple[str, str]]:
    """Each module's name and formula in the record, which may also list unused cross-attention."""
    if saved is None:
        return []
    layers = list(zip(saved["variants"], saved["formulas"], strict=True))
    if len(layers) == len(candidates):
        return [layer for layer, module in zip(layers, candidates, strict=True) if module in modules]
    return layers


def _chosen(variant: str | None, saved: list[tuple[str, str]], count: int) -> list[tuple[str, str]]:
    """Each layer's variant, and the texts of its formulas."""
    if variant is None:
        if len(saved) != count:
            raise ValueError(
                f"the saved patch has {len(saved)} layers, but the model has {count}; name a variant"
            )
        return saved
    names = variant.split("/")
    if count % len(names) != 0:
        raise ValueError(f"variant names {len(names)} layers, but the model has {count}")
    kept = {word: text for layer in saved for word, text in unpacked(*layer).items()}
    layers = [(name, formula_of(name, kept)) for name in names]
    return layers * (count // len(names))


def _layer_for(module: Any, plan: Plan, formula: str, length: int) -> Attention:
    old = _peft.active_layer(module.tacet) if hasattr(module, "tacet") else None
    if old is not None and (old._variant, old._formula) == (plan.name, formula):
        return old  # an optimiser may hold its parameters
    traits = plan.traits
    sizes: dict[str, Any] = {
        "value_width": traits.value_width,
        "token_width": traits.token_width,
        "length": length,
    }
    if plan.reads_ids:
        sizes["vocab_size"] = getattr(module.config, "vocab_size", None)
    with torch.device("cpu"):
        layer = Attention(plan.name, traits.heads, traits.head_width, **sizes, _formula=formula)
        _rehearse(layer, traits)
    beside = next(module.parameters())
    dtype = torch.float64 if beside.dtype == torch.float64 else torch.float32  # bf16 would lose small updates
    offloaders = [x._hf_hook for x in module.modules() if beside.is_meta and hasattr(x, "_hf_hook")]
    device = offloaders[0].execution_device if offloaders else beside.device
    layer.to(device, dtype).train(module.training).reset_parameters()
    return layer


def _rehearse(layer: Attention, traits: Traits) -> None:
    """One small call, so that what the operator refuses is refused now."""
    q = torch.ones(1, traits.heads, 2, traits.head_width)
    v = torch.ones(1, traits.heads, 2, traits.value_width)
    x = torch.ones(1, 2, layer._token_width)
    with torch.no_grad():
        layer.eval()(q, q, v, x=x, ids=torch.zeros(1, 2, dtype=torch.int64), causal=traits.causal)


def _trained_tensors(
    whole: Any, part: Any, layers: dict[Any, Attention]
) -> dict[Any, dict[str, torch.Tensor]]:
    """By attention module. If the config records tensors, none that `layers` could take may be missing."""
    modules = list(layers)
    if hasattr(modules[0], "tacet"):
        return {module: _peft.active_layer(module.tacet).state_dict() for module in modules}
    record = getattr(part.config, "tacet", {})
    if not record.get("has_tensors"):
        return _checkpoint.held(modules)
    if not _checkpoint.held(modules):
        _checkpoint.take_late(whole, modules)
    found = _checkpoint.held(modules)
    is_whole = all(
        _shapes(layer.state_dict()) <= _shapes(found.get(module, {}))
        for (module, layer), name, formula in zip(
            layers.items(), record["variants"], record["formulas"], strict=False
        )
        if (layer._variant, layer._formula) == (name, formula)
    )
    if not found or not is_whole:
        raise ValueError(
            "this model's config records learned tensors that did not come with its weights; load a "
            "checkpoint that has them after `import tacet`, or pass reset=True for their start values"
        )
    return found


def _shapes(tensors: dict[str, torch.Tensor]) -> set[tuple[str, torch.Size]]:
    return {(name, x.shape) for name, x in tensors.items()}


def _carry_over(tensors: dict[str, torch.Tensor], layer: Attention) -> None:
    """Those of the same name and shape."""
    own = layer.state_dict()
    layer.load_state_dict(
        {name: x for name, x in tensors.items() if name in own and own[name].shape == x.shape}, strict=False
    )
