"""Steps in where transformers or peft would lose a patch without a word.

Neither library has a hook for this, so a few of their methods are wrapped. Importing them takes
seconds, so that waits until the program imports them.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from . import _peft


def install() -> None:
    _when_imported("transformers.modeling_utils", _watch_models)
    _when_imported("peft.peft_model", _peft.watch)


def _watch_models(library: Any) -> None:
    post_init = library.PreTrainedModel.post_init

    @functools.wraps(post_init)
    def guarded_post_init(model: Any) -> None:
        post_init(model)
        if hasattr(model.config, "tacet"):
            model.register_forward_pre_hook(_require_patch)

    library.PreTrainedModel.post_init = guarded_post_init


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
