"""Steps in where transformers or peft would lose a patch without a word.

Neither library has a hook for this, so a few of their methods are wrapped. Importing them takes
seconds, so that waits until the program imports them.
"""

import functools
import gc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from . import _peft


def install() -> None:
    def unless_old(act: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda library: None if _is_transformers_old() else act(library)

    _when_imported("transformers.modeling_utils", unless_old(_watch_models))
    _when_imported("peft.peft_model", unless_old(_peft.watch))
    _when_imported("peft.utils.hotswap", unless_old(_peft.watch_hotswap))


def require_recent_transformers() -> None:
    if _is_transformers_old():
        raise ImportError("tacet.patch needs transformers 5.4 or later; upgrade it")


def _is_transformers_old() -> bool:
    """Its methods then have other forms, and wrapping them would break programs that never patch."""
    major, minor = importlib.import_module("transformers").__version__.split(".")[:2]
    return (int(major), int(minor)) < (5, 4)


def _watch_models(library: Any) -> None:
    base = library.PreTrainedModel
    post_init = base.post_init
    load = base._load_pretrained_model
    save = base.save_pretrained
    set_state = base.__setstate__

    @functools.wraps(post_init)
    def guarded_post_init(model: Any) -> None:
        post_init(model)
        _guard(model)

    @functools.wraps(load)
    def load_with_learned(
        model: Any, state_dict: Any, checkpoint_files: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = load(model, state_dict, checkpoint_files, *args, **kwargs)
        is_adapter = hasattr(model, "peft_config")
        if not is_adapter and any(".tacet." in key for key in result[0].unexpected_keys):
            from . import _checkpoint

            _checkpoint.take(model, state_dict, checkpoint_files)
            for module in _checkpoint.held(model.modules()):
                module.register_forward_pre_hook(_require_layer)
        return result

    @functools.wraps(save)
    def guarded_save(model: Any, *args: Any, **kwargs: Any) -> Any:
        if any(_lacks_its_tensors(module) for module in model.modules()):
            raise RuntimeError(
                "saving would lose this model's learned tensors; call tacet.patch(model) first"
            )
        return save(model, *args, **kwargs)

    @functools.wraps(set_state)
    def upgrading_set_state(model: Any, state: dict[str, Any]) -> None:
        set_state(model, state)
        if _is_patched(state.get("config")):
            from ._patch import upgrade

            upgrade(model)

    base.post_init = guarded_post_init
    base._load_pretrained_model = staticmethod(load_with_learned)
    base.save_pretrained = guarded_save
    base.__setstate__ = upgrading_set_state
    for x in gc.get_objects():  # the models that were loaded before `import tacet`
        if issubclass(type(x), base) and "config" in vars(x):
            _guard(x)


def _guard(model: Any) -> None:
    if hasattr(model.config, "tacet"):
        model.register_forward_pre_hook(_require_patch)


def _lacks_its_tensors(module: Any) -> bool:
    config = vars(module).get("config")
    is_recorded = getattr(config, "tacet", {}).get("has_tensors") and not _is_patched(config)
    return hasattr(module, "_tacet_held") or bool(is_recorded)


def allow_maps(config: Any) -> None:
    """The class of configs refuses `output_attentions` unless attention is eager, but ours gives maps too."""
    config.save_pretrained = _as_if_eager(config.save_pretrained)
    config.output_attentions = config.output_attentions.setter(_as_if_eager(config.output_attentions.fset))


def _as_if_eager(method: Any) -> Any:
    @functools.wraps(method)
    def run(config: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_patched(config):
            return method(config, *args, **kwargs)
        ours = config._attn_implementation
        config._attn_implementation_internal = "eager"
        try:
            return method(config, *args, **kwargs)
        finally:
            config._attn_implementation_internal = ours

    return run


def _is_patched(config: Any) -> bool:
    return str(getattr(config, "_attn_implementation", "")).startswith("tacet")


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


def _when_imported(name: str, act: Callable[[Any], None]) -> None:
    if sys.modules.get(name):
        act(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, act))


class _Finder:
    """Lets the other finders find one module, and acts once that has run."""

    def __init__(self, name: str, act: Callable[[Any], None]) -> None:
        self._name = name
        self._act = act
        self._is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is None:
            return None
        run = spec.loader.exec_module

        def run_and_act(module: Any) -> None:
            run(module)
            if module.__name__ == name:  # a loader may serve other modules too
                self._act(module)

        spec.loader.exec_module = run_and_act
        return spec
