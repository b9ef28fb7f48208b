"""Finds the part of a transformers model that is to be patched, and its attention modules."""

import copy
import inspect
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from . import _watch


def patched_parts(model: Any) -> dict[str, Any]:
    """By path: the models in this one whose configs record a patch."""
    parts = [_body(inner) for inner in _models_in(model) if hasattr(inner.config, "tacet")]
    return {path: module for path, module in model.named_modules() if module in parts}


def language_model(model: Any) -> Any:
    """The model's body or, if it holds other models, the body of the one that writes its text."""
    _refuse_encoder_decoder(model)
    others = [inner for inner in _models_in(model) if inner.config is not model.config]
    if not any(looks_up(module) for other in others for module in other.modules()):
        return _body(model)
    if model.can_generate() or hasattr(model.base_model, "language_model"):
        for inner in _models_in(model):
            if inner.config is model.config.get_text_config(decoder=True):
                return _body(inner)
    raise ValueError(
        f"model is a {type(model).__name__}, which holds other models; patch the one that you mean"
    )


def _body(model: Any) -> Any:
    """The innermost model that has this one's config and all of its attention, and so no head."""
    own = set(_modules_under(model))
    bodies = [x for x in _models_in(model) if x.config is model.config and own <= set(x.modules())]
    readers = [body for body in bodies if "input_ids" in inspect.signature(body.forward).parameters]
    return (readers or bodies)[-1]


def outermost(model: Any) -> Any:
    """The model that holds this one, and so will be saved. A module does not know its parent."""
    holders = [other for other in list(_watch.models) if model in other.modules()]
    return max([model, *holders], key=lambda holder: len(list(holder.modules())))


def attention_modules(model: Any) -> list[Any]:
    kind = type(model).__name__
    modules = _modules_under(model)
    if not modules:
        raise ValueError(f"model is a {kind}, which does not let its attention be replaced")
    if sum(type(x) is type(modules[0]) for x in model.modules()) > len(modules):
        raise ValueError(
            f"model is a {kind}, whose layers do not share its config, so not all could be patched"
        )
    _refuse_encoder_decoder(model)
    if getattr(model.config, "add_cross_attention", False):
        raise ValueError(f"model is a {kind} with cross-attention, but only self-attention can be patched")
    return modules


def _refuse_encoder_decoder(model: Any) -> None:
    """One config chooses the attention of both halves."""
    if getattr(model.config, "is_encoder_decoder", False):
        raise ValueError(
            f"model is a {type(model).__name__}, whose config is an encoder-decoder's; a patch of any part "
            "would reach the decoder's cross-attention too, but only self-attention can be patched"
        )


def _models_in(model: Any) -> list[Any]:
    return [x for x in model.modules() if isinstance(x, PreTrainedModel)]


def _modules_under(model: Any) -> list[Any]:
    """The attention modules that follow this model's config."""
    return [x for x in model.modules() if looks_up(x) and getattr(x, "config", None) is model.config]


def looks_up(module: nn.Module) -> bool:
    """Whether it takes its attention function from the library's table."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def unshare_configs(whole: Any) -> None:
    """Models that were made from one config share it, and the others must keep their attention."""
    copies: dict[int, Any] = {}
    copy.deepcopy(whole.config, copies)
    for module in whole.modules():
        for name, x in list(vars(module).items()):
            if isinstance(x, PreTrainedConfig) and id(x) in copies:
                setattr(module, name, copies[id(x)])
