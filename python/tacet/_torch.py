"""Calls on PyTorch's tensors. Conversions are ordinary PyTorch ops, so autograd follows them."""

import torch
from torch import Tensor

from . import _op, _stored
from ._arguments import PROJECTIONS, Inputs, Options, is_number, refuse_type, require_kind

_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_READABLE_WHOLES = (torch.bool, torch.uint8, torch.int32, torch.int64)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_WHOLES = (*_READABLE_WHOLES, *_SIGNED)


def attend(inputs: Inputs, options: Options, step: Tensor | None = None) -> Tensor:
    """`step` counts the steps of training, for a variant that warms up."""
    mask = inputs.get("mask")
    if options.stored and isinstance(mask, Tensor) and mask.dtype in _SIGNED and not mask.is_cpu:
        return _attend_under_unread_mask(inputs, options, step)
    tensors, dtype = _readable(inputs, options, step)
    if options.dropout:
        tensors[_op.SEED] = torch.randint(2**62, (), device="cpu")
    if dtype == torch.float16:
        options = Options(*options[:-1], was_float16=True)
    return _converted(_op.attend(tensors, options), dtype, inputs["q"].device)


def _attend_under_unread_mask(inputs: Inputs, options: Options, step: Tensor | None) -> Tensor:
    """A mask with a negative number is meant to be added to the scores. To refuse it, a layer would have to
    wait for the GPU at every call, so there such a mask makes the result NaN instead."""
    mask = inputs["mask"]
    y = attend(inputs | {"mask": mask > 0}, options, step)
    return y.masked_fill((mask < 0).any(), torch.nan)


def weigh(inputs: Inputs, options: Options, step: Tensor | None = None, call: int | None = None) -> Tensor:
    tensors, dtype = _readable(inputs, options, step)
    if call is not None:
        tensors[_op.CALL] = torch.full((), call, device="cpu")
    return _converted(_op.weigh(tensors, options), dtype, inputs["q"].device)


def _readable(inputs: Inputs, options: Options, step: Tensor | None) -> tuple[dict[str, Tensor], torch.dtype]:
    """Checks the inputs, and converts those that the library cannot read. Also gives the result's type."""
    q = inputs["q"]
    _require_tensor("q", q)
    home = q.device
    if not (q.is_cpu or q.is_cuda or q.is_meta):
        raise ValueError(f"q is on {home}, but the kernels run only on the CPU and on CUDA")
    kind = "cuda" if q.is_cuda else "cpu"
    lower = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    dtype = _under_autocast(q.dtype, lower)
    # The GPU has no f64 kernels, and no kernel reads f16.
    device = torch.device("cpu") if dtype == torch.float64 and q.is_cuda else home
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    data = dtype if dtype == torch.bfloat16 else wide

    tensors = {} if step is None else {_op.STEP: step}
    for name, x in inputs.items():
        if is_number(name, x):
            x = torch.full((1,), x, dtype=wide, device=home)
        _require_tensor(name, x)
        if x.device != home and not (name == "time" and x.is_cpu):
            raise ValueError(f"{name} is on {x.device}, but q is on {home}")
        require_kind(name, x, x.dtype in _FLOATS, x.dtype in _WHOLES, options)
        if name not in PROJECTIONS:
            tensors[name] = _readable_extra(name, x, wide, device)
        elif _under_autocast(x.dtype, lower) == dtype:
            is_ready = x.dtype == dtype == data and device is home
            tensors[name] = x if is_ready else x.to(dtype).to(device, data)
        else:
            refuse_type(name, x, f"{dtype}, as q does")
    if not options.stored and not torch.compiler.is_compiling():
        _stored.refuse_stored_forms(inputs)
    return tensors, dtype


def _require_tensor(name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(x).__name__}")
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or a nested one")


def _under_autocast(dtype: torch.dtype, lower: torch.dtype | None) -> torch.dtype:
    return dtype if lower is None or dtype == torch.float64 else lower


def _readable_extra(name: str, x: Tensor, wide: torch.dtype, device: torch.device) -> Tensor:
    if x.dtype in _WHOLES:
        return _converted(x, x.dtype if x.dtype in _READABLE_WHOLES else torch.int64, device)
    if name != "time":
        return _converted(x, wide, device)
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError("time has no gradient; pass time.detach()")
    if x.dtype == torch.float64 and not x.is_meta:
        return x.cpu()  # a late stamp would lose its last digits in f32
    return _converted(x, x.dtype, device)  # the library judges by their type how exact the stamps are


def _converted(x: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`Tensor.to`, which takes microseconds to find that it has nothing to do."""
    return x if x.dtype == dtype and x.device == device else x.to(device, dtype)
