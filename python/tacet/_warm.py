"""Counts the steps of layers that warm up.

A count of their calls would be wrong under gradient accumulation and checkpointing. So after any optimiser's
step, each layer that has trained since the last one moves on.
"""

import weakref
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

_layers: weakref.WeakSet[Any] = weakref.WeakSet()
_hooks: list[object] = []


def count_steps_of(layer: Any) -> None:
    _layers.add(layer)
    if not _hooks:
        _hooks.append(register_optimizer_step_post_hook(_after_step))


def _after_step(*_: object) -> None:
    for layer in _layers:
        if layer._has_trained:
            layer._has_trained = False
            layer.warm_steps += 1
