"""The ops torch.ops.tacet.*, and their gradients.

A formula may have any number of tensors, so an op takes a list of them, with their `names` in one string.
`tracked` names those that will need a gradient, and an `Options` follows.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _kernels

_OPTIONS = "str variant, str formula, bool causal, int window, float dropout, bool stored"
_CALL = f"Tensor[] inputs, str names, str tracked, {_OPTIONS}"
_TAGS = [
    getattr(torch.Tag, tag) for tag in ("pt2_compliant_tag", "cudagraph_unsafe") if hasattr(torch.Tag, tag)
]

_library = torch.library.Library("tacet", "DEF")


def _register(name: str, schema: str, kernel: Any, fake: Any) -> Any:
    _library.define(name + schema, tags=_TAGS)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tacet::{name}", fake, lib=_library)
    return getattr(torch.ops.tacet, name).default


attention = _register("attention", f"({_CALL}) -> (Tensor, Tensor)", _kernels.forward, _kernels.fake_forward)
attention_backward = _register(
    "attention_backward",
    f"(Tensor dy, Tensor ticket, {_CALL}) -> Tensor[]",
    _kernels.backward,
    _kernels.fake_backward,
)
weights = _register(
    "weights", f"(Tensor[] inputs, str names, {_OPTIONS}) -> Tensor", _kernels.weigh, _kernels.fake_weigh
)


def attend(inputs: list[Tensor], *rest: Any) -> Tensor:
    """The op `attention`. Two trips through the dispatcher take as long as all the rest of a small call, so
    they are left out where they would change nothing."""
    if _is_plain(inputs):
        y: Tensor = _Attention.apply(_kernels.forward, rest, *inputs)[0]
    else:
        y = attention(inputs, *rest)[0]
    return y


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary memory, and no compiler, tracer, mode or profiler is watching."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.autograd._profiler_enabled():
        return False
    if torch._C._len_torch_dispatch_stack() or torch.overrides.has_torch_function(tensors):
        return False
    return all(type(x) in (Tensor, torch.nn.Parameter) and not x.is_neg() and not x.is_meta for x in tensors)


def _below_autograd(op: Any) -> Any:
    def kernel(*arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*arguments)

    return kernel


class _Attention(torch.autograd.Function):
    """torch.library.register_autograd would write this for us, but is slow over a list of tensors."""

    @staticmethod
    def forward(ctx: Any, kernel: Any, rest: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        y, ticket = kernel(inputs, *rest)
        ctx.rest = rest
        ctx.save_for_backward(ticket, *inputs)
        return y, ticket

    @staticmethod
    def backward(ctx: Any, dy: Tensor, d_ticket: Tensor) -> tuple[Tensor | None, ...]:
        ticket, *inputs = ctx.saved_tensors
        names, _, *options = ctx.rest
        needs = dict(zip(names.split(), ctx.needs_input_grad[2:], strict=True))
        tracked = " ".join(name for name in needs if needs[name])
        is_direct = not torch.is_grad_enabled() and _is_plain([dy, *inputs])
        kernel = _kernels.backward if is_direct else attention_backward
        gradients = iter(kernel(dy, ticket, inputs, names, tracked, *options))
        return tuple(next(gradients) if needed else None for needed in ctx.needs_input_grad)


class _AttentionBackward(torch.autograd.Function):
    """It is here to refuse. `once_differentiable` would drop a second derivative unless dy had a gradient."""

    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], dy: Tensor, ticket: Tensor, *inputs: Tensor) -> Any:
        return tuple(_below_autograd(attention_backward)(dy, ticket, inputs, *rest))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        raise NotImplementedError("tacet.attention has no second derivative")


def _record_attention(inputs: list[Tensor], *rest: Any) -> Any:
    return _Attention.apply(_below_autograd(attention), rest, *inputs)


def _record_backward(dy: Tensor, ticket: Tensor, inputs: list[Tensor], *rest: Any) -> list[Tensor]:
    return list(_AttentionBackward.apply(rest, dy, ticket, *inputs))


_library.impl("attention", _record_attention, "Autograd")
_library.impl("attention_backward", _record_backward, "Autograd")
