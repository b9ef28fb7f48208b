"""Calls on NumPy's arrays: the forward pass alone, on the library's own threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _stored
from ._arguments import (
    FLOATS,
    PROJECTIONS,
    Inputs,
    Options,
    is_number,
    refuse_type,
    require_four_axes,
    require_kind,
)
from ._catalogue import parsed

_FLOATS = (np.float32, np.float64, np.float16)
_OWN_THREADS = _native.Host(0, 0)


def attend(inputs: Inputs, options: Options) -> NDArray[Any]:
    arrays = _readable(inputs, options)
    q, v = arrays["q"], arrays["v"]
    y = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    seed = int(np.random.randint(2**62)) if options.dropout else 0
    variant = parsed(options.variant, options.formula)
    _native.Tape(y, variant, arrays, [], _settings(inputs, options, seed), _OWN_THREADS)
    return y.astype(inputs["q"].dtype.type, copy=False)


def weigh(inputs: Inputs, options: Options) -> NDArray[Any]:
    arrays = _readable(inputs, options)
    q, k = arrays["q"], arrays["k"]
    weights = np.empty((*q.shape[:3], k.shape[2]), q.dtype)
    _native.weigh(
        weights, parsed(options.variant, options.formula), arrays, _settings(inputs, options), _OWN_THREADS
    )
    return weights.astype(inputs["q"].dtype.type, copy=False)


def _settings(inputs: Inputs, options: Options, seed: int = 0) -> _native.Settings:
    return options.settings(
        seed, time_was_float16="time" in inputs and inputs["time"].dtype.type == np.float16
    )


def _readable(inputs: Inputs, options: Options) -> dict[str, NDArray[Any]]:
    """The inputs, checked, and converted only where the library cannot read them."""
    arrays = {}
    for name, x in inputs.items():
        if name not in PROJECTIONS and (is_number(name, x) or isinstance(x, np.floating)):
            x = np.array(x, np.float64)
        if not isinstance(x, np.ndarray) or isinstance(x, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a plain numpy.ndarray, not {type(x).__name__}")
        is_float = x.dtype.type in _FLOATS
        if name in PROJECTIONS:
            require_four_axes(name, x)
            if not is_float:
                refuse_type(name, x.dtype, FLOATS)
            if x.dtype.type != inputs["q"].dtype.type:
                refuse_type(name, x.dtype, f"{inputs['q'].dtype}, as q does")
        else:
            require_kind(name, x.dtype, is_float, x.dtype.kind in "biu", options)
        arrays[name] = np.require(x, _readable_type(x.dtype), "A")
    _stored.refuse_stored_forms(inputs)
    return arrays


def _readable_type(dtype: np.dtype[Any]) -> type:
    if dtype.kind == "f":
        return np.float64 if dtype.itemsize == 8 else np.float32
    return dtype.type if dtype.type in (np.bool_, np.uint8, np.int32) else np.int64
