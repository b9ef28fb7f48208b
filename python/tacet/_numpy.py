"""Calls on NumPy's arrays: the forward pass alone, on the library's own threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _stored
from ._arguments import PROJECTIONS, Inputs, Options, is_number, refuse_type, require_kind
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


def weigh(inputs: Inputs, options: Options, call: int | None) -> NDArray[Any]:
    arrays = _readable(inputs, options)
    q, k = arrays["q"], arrays["k"]
    weights = np.empty((*q.shape[:3], k.shape[2]), q.dtype)
    variant = parsed(options.variant, options.formula)
    _native.weigh(weights, variant, arrays, _settings(inputs, options), call, _OWN_THREADS)
    return weights.astype(inputs["q"].dtype.type, copy=False)


def _settings(inputs: Inputs, options: Options, seed: int = 0) -> _native.Settings:
    is_float16 = "time" in inputs and inputs["time"].dtype.type == np.float16
    return options.settings(seed, time_was_float16=is_float16)


def _readable(inputs: Inputs, options: Options) -> dict[str, NDArray[Any]]:
    """Checks the inputs, and converts those that the library cannot read."""
    arrays = {}
    for name, x in inputs.items():
        if is_number(name, float(x) if isinstance(x, np.floating) else x):
            x = np.array(x, np.float64)
        if not isinstance(x, np.ndarray) or isinstance(x, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a plain numpy.ndarray, not {type(x).__name__}")
        require_kind(name, x, x.dtype.type in _FLOATS, x.dtype.kind in "biu", options)
        if name in PROJECTIONS and x.dtype.type != inputs["q"].dtype.type:
            refuse_type(name, x, f"{inputs['q'].dtype}, as q does")
        arrays[name] = np.require(x, _readable_type(x.dtype), "A")
    _stored.refuse_stored_forms(inputs)
    return arrays


def _readable_type(dtype: np.dtype[Any]) -> type:
    if dtype.kind == "f":
        return np.float64 if dtype.itemsize == 8 else np.float32
    return dtype.type if dtype.type in (np.bool_, np.uint8, np.int32) else np.int64
