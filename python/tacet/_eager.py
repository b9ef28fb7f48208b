"""The short way round the op.

The dispatcher and a ticket take as long as all the rest of a small call, so they are left out where they
would change nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _op, _passes, _tickets
from ._arguments import Options
from ._passes import Tensors

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: "unknown")


def attend(inputs: Tensors, tracked: list[str], options: Options) -> Tensor:
    tensors = tuple(inputs.values())
    # Checkpointing and offloading free only what they see saved, so they need the ticket.
    if _is_plain(tensors) and not _saving_hooks(True):
        y: Tensor = _EagerAttention.apply((inputs, tracked, options), *tensors)
        return y
    return _op.attend(inputs, tracked, options)


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary memory, and no compiler, tracer, profiler or mode is watching."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or torch.autograd._profiler_enabled():
        return False
    if torch._C._len_torch_dispatch_stack() or torch.overrides.has_torch_function(tensors):
        return False
    return not [x for x in tensors if type(x) not in _PLAIN_TYPES or x.is_neg() or x.is_meta]


class _EagerAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Tensors, list[str], Options], *tensors: Tensor) -> Tensor:
        inputs, tracked, options = call
        y, ctx.kept = _passes.forward(inputs, tracked, options)
        ctx.call = tuple(inputs), tracked, options
        ctx.save_for_backward(*tensors)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        names, tracked, options = ctx.call
        tensors = ctx.saved_tensors
        inputs = dict(zip(names, tensors, strict=True))
        kept = ctx.kept
        ctx.kept = None
        if _is_plain((dy, *tensors)) and not torch.is_grad_enabled():
            gradients = _passes.backward(dy, kept, inputs, tracked, options)
        else:
            ticket = _tickets.issue(kept) if kept else _tickets.blank()
            gradients = _op.gradients(dy, ticket, inputs, tracked, options)
        by_name = dict(zip(tracked, gradients, strict=True))
        return None, *map(by_name.get, names)
