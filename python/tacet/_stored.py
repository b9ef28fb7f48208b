"""Knows the tensors that layers keep in another form than the operator takes, such as a width as its log.

Handed to `attention` or `weights`, one of those would be taken for the value itself.
"""

import weakref
from typing import Any

from ._arguments import Inputs

_owners: dict[str, weakref.WeakSet[Any]] = {}  # the layers, by the name of such a tensor


def remember(layer: Any, name: str) -> None:
    _owners.setdefault(name, weakref.WeakSet()).add(layer)


def refuse_stored_forms(inputs: Inputs) -> None:
    """It compares addresses, so it also recognises them in a state dict or after `detach`."""
    for name in inputs.keys() & _owners.keys():
        address = _address(inputs[name])
        if address and any(address == _address(getattr(layer, name)) for layer in list(_owners[name])):
            raise ValueError(
                f"`{name}` is a layer's stored form, from which the layer works out the value that is needed "
                "here; call the layer itself, or layer.weights(q, k)"
            )


def _address(x: Any) -> int:
    """0 for a number, and for a tensor with no memory of its own."""
    if hasattr(x, "__array_interface__"):
        return int(x.__array_interface__["data"][0])
    return int(x.data_ptr()) if type(x).__name__ in ("Tensor", "Parameter") else 0
