"""Counts the steps of layers that warm up.

A count of their calls would be wrong under gradient accumulation and checkpointing. So a layer that has
trained moves on with the next step of its own optimiser. That is one which holds a parameter of the layer's;
or, if the layer has none to train, one of the nearest parameters from which its inputs were computed.
"""

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.module_tracker import ModuleTracker


@dataclass
class _Clues:
    """What tells a layer's own optimiser from the others."""

    has_own_parameters: bool = False  # that train, or once did: a GAN freezes them in turns
    sources: set[int] = field(default_factory=set)  # the ids of those nearest parameters


_layers: weakref.WeakKeyDictionary[Any, _Clues] = weakref.WeakKeyDictionary()
_hooks: list[object] = []


def count_steps_of(layer: Any) -> None:
    _layers[layer] = _Clues()
    if not _hooks:
        _hooks.append(register_optimizer_step_post_hook(_after_step))


def note_training(layer: Any, result: Tensor) -> None:
    layer._has_trained = True
    if torch.compiler.is_compiling():  # it shows no graph to search
        return
    clues = _layers.setdefault(layer, _Clues())
    clues.has_own_parameters |= any(parameter.requires_grad for parameter in layer.parameters())
    clues.sources = set() if clues.has_own_parameters else _nearest_leaves(result)


def _nearest_leaves(result: Tensor) -> set[int]:
    """Searches the graph breadth first, as far as the first parameter."""
    leaves: list[Tensor] = []
    seen: set[Any] = set()
    nodes: set[Any] = {result.grad_fn}
    while nodes:
        leaves += [node.variable for node in nodes if hasattr(node, "variable")]
        if any(isinstance(leaf, nn.Parameter) for leaf in leaves):
            return set(map(id, leaves))
        seen |= nodes
        nodes = {
            earlier for node in nodes for earlier, _ in node.next_functions if earlier is not None
        } - seen
    is_recomputing = ModuleTracker().is_bw  # in the backward pass, a checkpoint's leaves are only copies
    return set() if is_recomputing else set(map(id, leaves))


def _after_step(optimiser: Optimizer, *_: object) -> None:
    trained = [layer for layer in _layers if layer._has_trained]
    if not trained:
        return
    held = {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
    for layer in trained:
        if _is_stepped(layer, held):
            layer._has_trained = False
            layer.warm_steps += 1


def _is_stepped(layer: Any, held: set[int]) -> bool:
    clues = _layers[layer]
    parameters = list(layer.parameters())
    if clues.has_own_parameters or any(parameter.requires_grad for parameter in parameters):
        return not held.isdisjoint(map(id, parameters))
    return not clues.sources or not held.isdisjoint(clues.sources)
