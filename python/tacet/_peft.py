"""Makes a patch a part of each peft adapter, such as LoRA, so that it trains, saves and loads with it.

An adapter's `modules_to_save` gains two entries. "tacet" has peft train and save a copy of each layer. The
other matches no module: it carries the variants, for which an adapter's config has no other place.
"""

import copy
import functools
import json
import sys
from typing import Any
from urllib.parse import quote, unquote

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


def refuse_other_adapters(layer: Any) -> None:
    """Before each call, since a patched module runs the active adapter's layer on every row."""
    if not hasattr(layer, "modules_to_save"):
        return
    active = [] if layer.disable_adapters else layer.active_adapters
    hooks = layer._forward_pre_hooks.values()  # by which peft passes `adapter_names`
    by_row = [name for hook in hooks for name in getattr(hook, "keywords", {}).get("adapter_names", [])]
    if hasattr(layer, "_came_with_adapter") and (not active or "__base__" in by_row):
        raise NotImplementedError(_NO_BASE)
    if active and any(name not in active for name in by_row) and layer.original_module.state_dict():
        raise NotImplementedError(
            "`adapter_names` cannot choose a variant's learned tensors by row; use set_adapter"
        )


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
    """`library` is peft.peft_model."""
    base_tuner = sys.modules["peft.tuners.tuners_utils"].BaseTuner
    inject_adapter = base_tuner.inject_adapter
    unload = base_tuner.unload
    load_adapter = library.PeftModel.load_adapter

    @functools.wraps(inject_adapter)
    def inject_with_patch(tuner: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        config = tuner.peft_config[adapter_name]
        saved = _saved_records(config)
        own = _records(model)
        if not saved and not own:
            return inject_adapter(tuner, model, adapter_name, *args, **kwargs)
        is_from_file = hasattr(config, "_peft_version_missing") or config.inference_mode
        brought = [path for path, record in saved.items() if record != own.get(path)]
        is_plain = is_from_file and not saved
        if len(tuner.peft_config) > 1 and (brought or (is_plain and _has_adapters_patch(model))):
            del tuner.peft_config[adapter_name]
            raise ValueError(_DIFFERENT)
        _restore(model, saved)
        if not is_from_file:  # or peft would look there for tensors that it may lack
            tuner.peft_config[adapter_name] = _with_patch(config, model)
        result = inject_adapter(tuner, model, adapter_name, *args, **kwargs)
        for path in brought:
            for module in model.get_submodule(path).modules():
                if hasattr(module, "_tacet_plan"):
                    module.tacet._came_with_adapter = True  # on peft's wrapper, which merging removes
        return result

    @functools.wraps(unload)
    def guarded_unload(tuner: Any) -> Any:
        if _has_adapters_patch(tuner):
            raise NotImplementedError(_NO_BASE)
        return unload(tuner)

    @functools.wraps(load_adapter)
    def load_with_patch(model: Any, *args: Any, **kwargs: Any) -> Any:
        result = load_adapter(model, *args, **kwargs)
        if not model.active_peft_config.is_prompt_learning:
            join_adapters(model.get_base_model())
        return result

    base_tuner.inject_adapter = inject_with_patch
    base_tuner.unload = guarded_unload
    for kind in base_tuner.__subclasses__():
        if hasattr(kind, "add_weighted_adapter"):
            kind.add_weighted_adapter = _guarded_weighting(kind.add_weighted_adapter)
    library.PeftModel.load_adapter = load_with_patch


def watch_hotswap(library: Any) -> None:
    """`library` is peft.utils.hotswap, which replaces an adapter's tensors and nothing else."""
    check = library.check_hotswap_configs_compatible

    @functools.wraps(check)
    def check_with_patch(config0: Any, config1: Any) -> None:
        if _saved_records(config0) != _saved_records(config1):
            raise ValueError(_DIFFERENT)
        _refuse_learned_tensors(_saved_records(config0), "hotswapping")
        check(config0, config1)

    library.check_hotswap_configs_compatible = check_with_patch


def _guarded_weighting(add_weighted_adapter: Any) -> Any:
    @functools.wraps(add_weighted_adapter)
    def guarded(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        _refuse_learned_tensors(_records(tuner.model), "add_weighted_adapter")
        return add_weighted_adapter(tuner, *args, **kwargs)

    return guarded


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
    """Those of the model's configs, by path."""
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
