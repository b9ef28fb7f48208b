"""Steps in where transformers would silently lose a patch. `_peft.py` does the same for peft.

Neither library has a hook for this, so a few of their methods are wrapped. Importing them takes
seconds, so the wrapping waits until the program imports them.
"""

import functools
import gc
import importlib
import weakref
from typing import Any

from . import _peft
from ._wrap import when_imported, wrap

models: weakref.WeakSet[Any] = weakref.WeakSet()  # every transformers model in the process


def install() -> None:
    def unless_old(act: Any) -> Any:
        return lambda library: None if is_transformers_old() else act(library)

    when_imported("transformers.modeling_utils", unless_old(_watch_models))
    when_imported("peft.peft_model", unless_old(_peft.watch))
    when_imported("peft.utils.hotswap", unless_old(_peft.watch_hotswap))


def is_transformers_old() -> bool:
    """Its methods then have other forms, and wrapping them would break programs that never patch."""
    major, minor = importlib.import_module("transformers").__version__.split(".")[:2]
    return (int(major), int(minor)) < (5, 4)


def _watch_models(library: Any) -> None:
    base = library.PreTrainedModel
    wrap(base, "__init__", _init)
    wrap(base, "__setstate__", _unpickle)
    wrap(base, "_load_pretrained_model", _load)
    wrap(base, "save_pretrained", _save)
    # Only the garbage collector knows the models that were made before `import tacet`.
    for x in gc.get_objects():
        if issubclass(type(x), base) and "config" in vars(x):  # isinstance would wake lazy objects
            _note(x)


def _note(model: Any) -> None:
    models.add(model)
    if hasattr(model.config, "tacet"):
        model.register_forward_pre_hook(_require_patch)


def _init(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> None:
    original(model, *args, **kwargs)
    _note(model)


def _unpickle(original: Any, model: Any, state: dict[str, Any]) -> None:
    original(model, state)
    models.add(model)
    if _is_patched(state.get("config")):
        from ._patch import upgrade

        upgrade(model)


def _load(
    original: Any, model: Any, state_dict: Any, checkpoint_files: Any, *args: Any, **kwargs: Any
) -> Any:
    """Keeps the learned tensors, which the unpatched model has no place for."""
    result = original(model, state_dict, checkpoint_files, *args, **kwargs)
    is_adapter = hasattr(model, "peft_config")
    if not is_adapter and any(".tacet." in key for key in result[0].unexpected_keys):
        from . import _checkpoint

        _checkpoint.take(model, state_dict, checkpoint_files)
        for module in _checkpoint.held(model.modules()):
            module.register_forward_pre_hook(_require_layer)
    return result


def _save(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    for module in model.modules():
        config = vars(module).get("config")
        awaits_tensors = getattr(config, "tacet", {}).get("has_tensors") and not _is_patched(config)
        if awaits_tensors or hasattr(module, "_tacet_held"):
            raise RuntimeError(
                "saving would lose this model's learned tensors; call tacet.patch(model) first"
            )
    return original(model, *args, **kwargs)


def allow_maps(config_class: Any) -> None:
    """A config refuses `output_attentions` unless its attention is eager, but ours gives maps too."""
    wrap(config_class, "save_pretrained", _as_if_eager)
    maps = config_class.output_attentions
    config_class.output_attentions = maps.setter(functools.partial(_as_if_eager, maps.fset))


def _as_if_eager(original: Any, config: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_patched(config):
        return original(config, *args, **kwargs)
    ours = config._attn_implementation
    config._attn_implementation_internal = "eager"
    try:
        return original(config, *args, **kwargs)
    finally:
        config._attn_implementation_internal = ours


def _is_patched(config: Any) -> bool:
    return str(getattr(config, "_attn_implementation", "")).startswith("tacet")


# Pickled models refer to these two hooks by name.


def _require_patch(model: Any, args: object) -> None:
    if hasattr(model.config, "tacet") and not _is_patched(model.config):
        names = "/".join(dict.fromkeys(model.config.tacet["variants"]))
        raise RuntimeError(f"this model was saved with the attention {names}; call tacet.patch(model) first")


def _require_layer(module: Any, args: object) -> None:
    """The checkpoint had learned tensors, but the config that the caller gave names no variant."""
    if hasattr(module, "_tacet_held") and not hasattr(module, "_tacet_pass"):
        raise RuntimeError(
            "this model was saved with learned tensors; call tacet.patch(model, variant) first"
        )
