"""The forward and the backward pass on real tensors, which the library reads and writes in place."""

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from ._arguments import Options
from ._catalogue import parsed
from ._host import hosted

Tensors = dict[str, Tensor]

# Two inputs are numbers that would make a compiler compile anew if they were not tensors.
SEED = "#seed"
STEP = "#step"

Kept = tuple[_native.Tape, object]  # for one backward pass, with the `_identity` of its call


def forward(inputs: Tensors, tracked: list[str], options: Options) -> tuple[Tensor, Kept]:
    """`tracked` names the inputs that will need a gradient."""
    y = empty_result(inputs)
    variant, arrays, settings = _native_call(inputs, options)
    tape = hosted(y, _native.Tape, to_dlpack(y), variant, arrays, tracked, settings)
    return y, (tape, _identity(inputs, tracked, options))


def backward(
    dy: Tensor, kept: Kept | None, inputs: Tensors, tracked: list[str], options: Options
) -> list[Tensor]:
    """The gradients of `tracked`. It runs the forward pass again unless what was kept still serves."""
    if kept is None or kept[1] != _identity(inputs, tracked, options):
        _, kept = forward(inputs, tracked, options)
    gradients = empty_gradients(inputs, tracked)
    places = dict(zip(tracked, map(to_dlpack, gradients), strict=True))
    hosted(dy, kept[0].backward, places, to_dlpack(dy))
    return gradients


def weigh(inputs: Tensors, options: Options) -> Tensor:
    weights = empty_weights(inputs)
    hosted(weights, _native.weigh, to_dlpack(weights), *_native_call(inputs, options))
    return weights


def empty_result(inputs: Tensors) -> Tensor:
    """Laid out like q if it can be, so that a model merges its heads without a copy."""
    q, width = inputs["q"], inputs["v"].shape[3]
    return torch.empty_like(q) if q.shape[3] == width else q.new_empty((*q.shape[:3], width))


def empty_gradients(inputs: Tensors, tracked: list[str]) -> list[Tensor]:
    return [torch.empty_like(inputs[name]) for name in tracked]


def empty_weights(inputs: Tensors) -> Tensor:
    return inputs["q"].new_empty((*inputs["q"].shape[:3], inputs["k"].shape[2]))


def _native_call(
    inputs: Tensors, options: Options
) -> tuple[_native.Variant, dict[str, object], _native.Settings]:
    time_is_float16 = "time" in inputs and inputs["time"].dtype == torch.float16
    if time_is_float16:
        inputs = inputs | {"time": inputs["time"].float()}
    arrays = {name: to_dlpack(x) for name, x in inputs.items() if name not in (SEED, STEP)}
    settings = options.settings(int(inputs.get(SEED, 0)), int(inputs.get(STEP, -1)), time_is_float16)
    return parsed(options.variant, options.formula), arrays, settings


def _identity(inputs: Tensors, tracked: list[str], options: Options) -> object:
    """A tape reads its inputs in place, so it serves only while they are the same memory."""
    return [(x.data_ptr(), x.stride()) for x in inputs.values()], tracked, options
