"""What the ops of _op.py do, on real tensors and on a compiler's fake ones.

PyTorch wants an op to be a function of its tensors, but our backward pass needs the forward's tape. So the
forward returns a *ticket*, a byte whose memory owns the tape, and the backward finds the tape by the ticket's
address. Where it cannot, as after a first backward or an offloading, it runs the forward again.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from ._arguments import Options
from ._catalogue import parsed
from ._host import hosted

# Two inputs are numbers that would make a compiler compile anew if they were not tensors.
SEED = "#seed"
STEP = "#step"


class _Ticket(bytearray):
    __slots__ = ("__weakref__", "call", "tape")
    tape: _native.Tape | None
    call: object  # as `_identity` gives it


_tickets: dict[int, weakref.ref[_Ticket]] = {}  # a WeakValueDictionary would add a tenth to a small call


def forward(inputs: Sequence[Tensor], names: str, tracked: str, *options: Any) -> tuple[Tensor, Tensor]:
    y, tape = _run_forward(inputs, names, tracked, Options(*options))
    owner = _Ticket(1)
    ticket = torch.frombuffer(owner, dtype=torch.uint8)
    if tracked:
        owner.tape = tape
        owner.call = _identity(inputs, tracked, options)
        address = ticket.data_ptr()
        _tickets[address] = weakref.ref(owner, functools.partial(_tickets.pop, address))
    return y, ticket


def backward(
    dy: Tensor, ticket: Tensor, inputs: Sequence[Tensor], names: str, tracked: str, *options: Any
) -> list[Tensor]:
    tape = _redeemed(ticket, _identity(inputs, tracked, options))
    if tape is None:
        _, tape = _run_forward(inputs, names, tracked, Options(*options))
    gradients = fake_backward(dy, ticket, inputs, names, tracked)
    places = dict(zip(tracked.split(), map(to_dlpack, gradients), strict=True))
    hosted(dy, tape.backward, places, to_dlpack(dy))
    return gradients


def weigh(inputs: Sequence[Tensor], names: str, *options: Any) -> Tensor:
    weights = fake_weigh(inputs)
    variant, arrays, settings = _native_call(inputs, names, Options(*options))
    hosted(weights, _native.weigh, to_dlpack(weights), variant, arrays, settings)
    return weights


def fake_forward(inputs: Sequence[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    return _empty_result(inputs), torch.empty(1, dtype=torch.uint8, device="cpu")


def fake_backward(
    dy: Tensor, ticket: Tensor, inputs: Sequence[Tensor], names: str, tracked: str, *_: Any
) -> list[Tensor]:
    by_name = dict(zip(names.split(), inputs, strict=True))
    return [torch.empty_like(by_name[name]) for name in tracked.split()]


def fake_weigh(inputs: Sequence[Tensor], *_: Any) -> Tensor:
    q, k = inputs[:2]
    return q.new_empty((*q.shape[:3], k.shape[2]))


def _empty_result(inputs: Sequence[Tensor]) -> Tensor:
    """Laid out like q if it can be, so that a model merges its heads without a copy."""
    q, _, v = inputs[:3]
    width = v.shape[3]
    return torch.empty_like(q) if q.shape[3] == width else q.new_empty((*q.shape[:3], width))


def _run_forward(
    inputs: Sequence[Tensor], names: str, tracked: str, options: Options
) -> tuple[Tensor, _native.Tape]:
    y = _empty_result(inputs)
    variant, arrays, settings = _native_call(inputs, names, options)
    return y, hosted(y, _native.Tape, to_dlpack(y), variant, arrays, set(tracked.split()), settings)


def _native_call(
    inputs: Sequence[Tensor], names: str, options: Options
) -> tuple[_native.Variant, dict[str, object], _native.Settings]:
    tensors = dict(zip(names.split(), inputs, strict=True))
    settings = options.settings(int(tensors.pop(SEED, 0)), int(tensors.pop(STEP, -1)))
    arrays: dict[str, object] = {name: to_dlpack(x) for name, x in tensors.items()}
    return parsed(options.variant, options.formula), arrays, settings


def _identity(inputs: Sequence[Tensor], tracked: str, options: tuple[Any, ...]) -> object:
    """A tape reads its inputs in place, so it serves only while they are the same memory."""
    return [(x.data_ptr(), x.stride()) for x in inputs], tracked, options


def _redeemed(ticket: Tensor, call: object) -> _native.Tape | None:
    reference = _tickets.pop(ticket.data_ptr(), None)
    owner = reference() if reference else None
    if owner is None:
        return None
    tape = owner.tape
    owner.tape = None
    return tape if owner.call == call else None
