"""Two ways to step into another library: wrap one of its functions, and wait until it is imported."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on `owner.name(...)` calls `wrapper(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapped) if is_static else wrapped)


def when_imported(name: str, act: Callable[[Any], None]) -> None:
    """Calls `act(module)` now if that module has been imported, and otherwise as soon as it is."""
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
