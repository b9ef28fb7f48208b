"""Makes a patch a part of each peft adapter, such as LoRA, so that it trains, saves and loads with it.

An adapter's `modules_to_save` gains two entries. "tacet" has peft train and save a copy of each layer. The
other matches no module: it carries the variants, for which an adapter's config has no other place.
"""

import copy
import json
import sys
from typing import Any
from urllib.parse import quote, unquote

from ._wrap import wrap

_MARK = "tacet="
_DIFFERENT = "these adapters were trained with different attention; load each on a model of its own"
_NO_BASE = "an adapter patched this model, so without it this is not the base model; load that separately"


def base_model(model: Any) -> Any:
    """The model under a PeftModel. Anything else is itself."""
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model, peft.PeftModel):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise NotImplementedError(
            "a prompt-learning adapter cannot save a patch; patch and save its base model"
        )
    return model.get_base_model()


def active_layer(layer: Any) -> Any:
    """The layer, or the active adapter's copy of it."""
    copies = getattr(layer, "modules_to_save", None)
    if copies is None:
        return layer
    return next((copies[name] for name in layer.active_adapters if name in copies), layer.original_module)


def require_its_adapter(layer: Any) -> None:
    """Before each call. A patch that came with an adapter cannot be switched off with it."""
    if hasattr(layer, "_came_with_adapter") and (layer.disable_adapters or not layer.active_adapters):
        raise NotImplementedError(_NO_BASE)


def refuse_several_adapters(model: Any, variant: str | None) -> None:
    """Only the active adapter's tensors could be carried over to another variant."""
    if variant is not None and len(getattr(model, "peft_config", {})) > 1 and _records(model):
        raise NotImplementedError(
            "this model has several adapters that share its variant; delete all but one"
        )


def join_adapters(model: Any) -> None:
    """After patching a model that has adapters, or loading an adapter that was saved without a patch."""
    adapters = getattr(model, "peft_config", {})
    if not adapters or not _records(model):
        return
    from peft.utils.other import _set_trainable

    tuned = (module for module in model.modules() if hasattr(module, "adapter_layer_names"))
    active: list[str] = next((module.active_adapters for module in tuned), [])
    trains = {x: x.requires_grad for path, x in model.named_parameters() if ".tacet.modules_to_save." in path}
    for name in sorted(adapters, key=lambda name: name in active):  # the last decides what trains
        adapters[name] = _with_patch(adapters[name], model)
        _set_trainable(model, name, ["tacet"], adapters[name].inference_mode, activate_adapter=name in active)
    for parameter, did_train in trains.items():
        parameter.requires_grad_(did_train)


def watch(library: Any) -> None:
    """`library` is peft.peft_model. A *tuner* is peft's model for one method, such as LoRA."""
    base_tuner = sys.modules["peft.tuners.tuners_utils"].BaseTuner
    wrap(library.PeftModel, "load_adapter", _load_adapter)
    wrap(base_tuner, "inject_adapter", _inject_adapter)
    wrap(base_tuner, "unload", _unload)
    for tuner in base_tuner.__subclasses__():
        if hasattr(tuner, "add_weighted_adapter"):
            wrap(tuner, "add_weighted_adapter", _add_weighted_adapter)
        if hasattr(tuner, "_enable_peft_forward_hooks"):
            wrap(tuner, "_enable_peft_forward_hooks", _choose_adapters_by_row)


def watch_hotswap(library: Any) -> None:
    """`library` is peft.utils.hotswap, which replaces an adapter's tensors and nothing else."""
    wrap(library, "check_hotswap_configs_compatible", _check_hotswap)


def _load_adapter(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(model, *args, **kwargs)
    if not model.active_peft_config.is_prompt_learning:
        join_adapters(model.get_base_model())
    return result


def _inject_adapter(
    original: Any, tuner: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    """Patches the model if the adapter was saved with a patch, or has a new adapter save the model's."""
    config = tuner.peft_config[adapter_name]
    saved = _saved_records(config)
    own = _records(model)
    if not saved and not own:
        return original(tuner, model, adapter_name, *args, **kwargs)
    is_from_file = hasattr(config, "_peft_version_missing") or config.inference_mode
    brought = [path for path, record in saved.items() if record != own.get(path)]
    is_plain = is_from_file and not saved
    if len(tuner.peft_config) > 1 and (brought or (is_plain and _has_adapters_patch(model))):
        del tuner.peft_config[adapter_name]
        raise ValueError(_DIFFERENT)
    _restore(model, saved)
    if not is_from_file:  # or peft would look in the file for tensors that it may lack
        tuner.peft_config[adapter_name] = _with_patch(config, model)
    result = original(tuner, model, adapter_name, *args, **kwargs)
    for path in brought:
        for module in model.get_submodule(path).modules():
            if hasattr(module, "_tacet_plan"):
                module.tacet._came_with_adapter = True  # on peft's wrapper, which merging removes
    return result


def _unload(original: Any, tuner: Any) -> Any:
    if _has_adapters_patch(tuner):
        raise NotImplementedError(_NO_BASE)
    return original(tuner)


def _add_weighted_adapter(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    _refuse_learned_tensors(_records(tuner.model), "add_weighted_adapter")
    return original(tuner, *args, **kwargs)


def _choose_adapters_by_row(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A patched module runs the active adapter's layer on every row, whatever `adapter_names` says."""
    others = [name for name in kwargs.get("adapter_names") or [] if name not in tuner.active_adapters]
    if "__base__" in others and _has_adapters_patch(tuner):
        raise NotImplementedError(_NO_BASE)
    if others:
        _refuse_learned_tensors(_records(tuner.model), "`adapter_names`")
    return original(tuner, *args, **kwargs)


def _check_hotswap(original: Any, config0: Any, config1: Any) -> None:
    if _saved_records(config0) != _saved_records(config1):
        raise ValueError(_DIFFERENT)
    _refuse_learned_tensors(_saved_records(config0), "hotswapping")
    original(config0, config1)


def _refuse_learned_tensors(records: dict[str, Any], action: str) -> None:
    if any(record["has_tensors"] for record in records.values()):
        raise NotImplementedError(f"{action} would drop a variant's learned tensors; use set_adapter")


def _has_adapters_patch(model: Any) -> bool:
    return any(hasattr(module, "_came_with_adapter") for module in model.modules())


def _restore(model: Any, saved: dict[str, Any]) -> None:
    """Patches the model as the adapter says, or else as its own checkpoint does."""
    from ._patch import patch_part

    for path, record in (_records(model) | saved).items():
        part = model.get_submodule(path)
        if not hasattr(part, "_tacet_style"):
            patch_part(model, part, None, record)
        elif part.config.tacet != record:
            names = "/".join(dict.fromkeys(record["variants"]))
            raise ValueError(
                f"this adapter was trained with the attention {names}; load it on an unpatched model"
            )


def _records(model: Any) -> dict[str, Any]:
    """What the model's configs record of their patches, by path."""
    if not any(hasattr(getattr(module, "config", None), "tacet") for module in model.modules()):
        return {}
    from ._parts import patched_parts

    return {path: part.config.tacet for path, part in patched_parts(model).items()}


def _saved_records(config: Any) -> dict[str, Any]:
    marked = [name for name in getattr(config, "modules_to_save", None) or [] if name.startswith(_MARK)]
    return json.loads(unquote(marked[0].removeprefix(_MARK))) if marked else {}


def _with_patch(config: Any, model: Any) -> Any:
    """A copy, since the caller may use the config for another model."""
    if not hasattr(config, "modules_to_save"):
        raise NotImplementedError(f"a {type(config).__name__} cannot save a patch; use LoRA")
    others = [name for name in config.modules_to_save or [] if name != "tacet" and not name.startswith(_MARK)]
    records = quote(json.dumps(_records(model), separators=(",", ":")), safe=":,")  # peft reads it as a regex
    config = copy.copy(config)
    config.modules_to_save = [*others, "tacet", _MARK + records]
    return config
