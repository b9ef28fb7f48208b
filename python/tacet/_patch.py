"""Puts a variant under a model of the transformers library."""

import copy
import gc
import inspect
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from . import _peft, _transformers
from ._catalogue import defined_formula, parsed
from ._checkpoint import load_learned
from ._layer import Attention
from ._plan import Plan, Traits, as_saved, plan_for, resolved
from ._trial import study

Model = TypeVar("Model", bound=nn.Module)
Record = dict[str, Any]  # what a config keeps of a patch: "variants", "formulas" and "has_tensors"


def patch(model: Model, variant: str | None = None, *, length: int = 0) -> Model:
    """Replaces the attention of a transformers model or a PeftModel in place, and returns the model.

    `variant` is one name, or one for each layer joined by "/". Each attention module gains a child `tacet`
    that owns the learned tensors, so make the optimiser afterwards. `length` is as for `Attention`.

    `save_pretrained` keeps the variant and those tensors. After `from_pretrained`, `patch(model)` brings
    both back. What cannot be done exactly raises NotImplementedError.
    """
    inner = _peft.base_model(model)
    if not isinstance(inner, PreTrainedModel):
        raise TypeError(f"model must be a transformers.PreTrainedModel, not {type(model).__name__}")
    if variant is not None and not isinstance(variant, str):
        raise TypeError(f"variant must be a name such as 'pn_fir_tau', not a {type(variant).__name__}")
    whole = _outermost(inner)
    parts = list(patched_parts(inner).values()) if variant is None else [_language_model(inner)]
    if not parts:
        raise TypeError("variant is needed, since this model has never been patched")
    _peft.refuse_several_adapters(whole, variant)
    for part in parts:
        patch_part(whole, part, variant, getattr(part.config, "tacet", None), length)
    _peft.join_adapters(whole)
    return model


def patch_part(whole: Any, part: Any, variant: str | None, saved: Record | None, length: int = 0) -> None:
    """`part` is a model with one config, in or equal to `whole`. Nothing changes before the last refusal."""
    candidates = _attention_modules(part)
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
        trained_name, trained_formula = trained.get(module, ("", ""))
        if (name, formula) == (trained_name, trained_formula):
            name = as_saved(name, formula)
        elif variant is not None:
            name = resolved(traits[module], name, formula, trained_name)
        plans[module] = plan_for(traits[module], name, formula)
        layers[module] = _layer_for(module, plans[module], formula, length)
        records.append((name, formula))
    if is_patched:
        tensors = {module: _peft.active_layer(module.tacet).state_dict() for module in modules}
    else:
        tensors = load_learned(whole, modules) if getattr(part.config, "tacet", {}).get("has_tensors") else {}
    for module, found in tensors.items():
        _carry_over(found, layers[module])

    _unshare_configs(whole)
    part.config._attn_implementation_internal = style
    part._tacet_style = style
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
        "has_tensors": any(layer.state_dict() for layer in layers.values()),
    }


# Which model and which modules


def patched_parts(model: Any) -> dict[str, Any]:
    """By path: the models in this one whose configs record a patch."""
    parts = [
        _body(module) for module in model.modules() if _is_model(module) and hasattr(module.config, "tacet")
    ]
    return {path: module for path, module in model.named_modules() if module in parts}


def _language_model(model: Any) -> Any:
    """The model's body or, if it holds others, that of the one which writes its text."""
    kind = type(model).__name__
    if getattr(model.config, "is_encoder_decoder", False):
        raise ValueError(f"model is a {kind} with cross-attention, but only self-attention can be patched")
    holders = [
        module for module in model.modules() if _is_model(module) and module.config is not model.config
    ]
    if not any(_looks_up(module) for holder in holders for module in holder.modules()):
        return _body(model)
    if model.can_generate() or hasattr(model.base_model, "language_model"):
        text_config = model.config.get_text_config(decoder=True)
        for module in model.modules():
            if _is_model(module) and module.config is text_config:
                return _body(module)
    raise ValueError(f"model is a {kind}, which holds other models; patch the one that you mean")


def _body(model: Any) -> Any:
    """The innermost model that has this one's config and all of its attention, and so no head."""
    own = set(_modules_under(model, model.config))
    inner = [module for module in model.modules() if _is_model(module) and module.config is model.config]
    bodies = [module for module in inner if own <= set(module.modules())]
    readers = [body for body in bodies if "input_ids" in inspect.signature(body.forward).parameters]
    return (readers or bodies)[-1]


def _outermost(model: Any) -> Any:
    """The model that holds this one, and so will be saved. A module does not know its parent."""
    holders = [x for x in gc.get_objects() if _is_model(x) and "_modules" in vars(x) and model in x.modules()]
    return max([model, *holders], key=lambda holder: len(list(holder.modules())))


def _attention_modules(model: Any) -> list[Any]:
    kind = type(model).__name__
    modules = _modules_under(model, model.config)
    if not modules:
        raise ValueError(f"model is a {kind}, which does not let its attention be replaced")
    if sum(type(x) is type(modules[0]) for x in model.modules()) > len(modules):
        raise ValueError(
            f"model is a {kind}, whose layers do not share its config, so not all could be patched"
        )
    if any(getattr(model.config, flag, False) for flag in ("is_encoder_decoder", "add_cross_attention")):
        raise ValueError(f"model is a {kind} with cross-attention, but only self-attention can be patched")
    return modules


def _modules_under(model: Any, config: Any) -> list[Any]:
    return [x for x in model.modules() if _looks_up(x) and getattr(x, "config", None) is config]


def _looks_up(module: nn.Module) -> bool:
    """Whether it takes its attention function from the library's table."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _is_model(x: object) -> bool:
    return issubclass(type(x), PreTrainedModel)  # isinstance would wake lazy objects


def _unshare_configs(whole: Any) -> None:
    """Models that were made from one config share it, and the others must keep their attention."""
    copies: dict[int, Any] = {}
    copy.deepcopy(whole.config, copies)
    for module in whole.modules():
        for name, x in list(vars(module).items()):
            if isinstance(x, PreTrainedConfig) and id(x) in copies:
                setattr(module, name, copies[id(x)])


# Which variants and which tensors


def _saved_layers(saved: Record | None, candidates: list[Any], modules: list[Any]) -> list[tuple[str, str]]:
    """Each module's name and formula in the record, which may also list unused cross-attention."""
    if saved is None:
        return []
    layers = list(zip(saved["variants"], saved["formulas"], strict=True))
    if len(layers) == len(candidates):
        return [layer for layer, module in zip(layers, candidates, strict=True) if module in modules]
    return layers


def _chosen(variant: str | None, saved: list[tuple[str, str]], count: int) -> list[tuple[str, str]]:
    """Each layer's variant, and the text of its formula."""
    if variant is None:
        if len(saved) != count:
            raise ValueError(
                f"the saved patch has {len(saved)} layers, but the model has {count}; name a variant"
            )
        return saved
    names = variant.split("/")
    if count % len(names) != 0:
        raise ValueError(f"variant names {len(names)} layers, but the model has {count}")
    kept = dict(saved)
    layers = [(name, parsed(name, defined_formula(name) or kept.get(name, "")).formula) for name in names]
    return layers * (count // len(names))


def _layer_for(module: Any, plan: Plan, formula: str, length: int) -> Attention:
    old = _peft.active_layer(module.tacet) if hasattr(module, "tacet") else None
    if old is not None and (old._variant, old._formula) == (plan.name, formula):
        return old  # an optimiser may hold its parameters
    traits = plan.traits
    sizes: dict[str, Any] = {"token_width": traits.token_width, "length": length}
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
    with torch.no_grad():
        layer.eval()(q, q, v, x=torch.ones(1, 2, layer._token_width), causal=traits.causal)


def _carry_over(tensors: dict[str, torch.Tensor], layer: Attention) -> None:
    """Those of the same name and shape."""
    own = layer.state_dict()
    layer.load_state_dict(
        {name: x for name, x in tensors.items() if name in own and own[name].shape == x.shape}, strict=False
    )
