"""The ops torch.ops.tacet.*, and their gradients.

A formula may have any number of tensors, so an op takes a list of them, with their `names` in one string.
`tracked` names those that will need a gradient, and the fields of an `Options` follow.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _passes, _tickets
from ._arguments import Options
from ._passes import Tensors

_library = torch.library.Library("tacet", "DEF")


def attend(inputs: Tensors, tracked: list[str], options: Options) -> Tensor:
    y: Tensor = torch.ops.tacet.attention.default(*_listed(inputs), " ".join(tracked), *options)[0]
    return y


def gradients(
    dy: Tensor, ticket: Tensor, inputs: Tensors, tracked: list[str], options: Options
) -> list[Tensor]:
    return list(
        torch.ops.tacet.attention_backward.default(dy, ticket, *_listed(inputs), " ".join(tracked), *options)
    )


def weigh(inputs: Tensors, options: Options) -> Tensor:
    weights: Tensor = torch.ops.tacet.weights.default(*_listed(inputs), *options)
    return weights


def _listed(inputs: Tensors) -> tuple[list[Tensor], str]:
    return list(inputs.values()), " ".join(inputs)


def _named(inputs: Sequence[Tensor], names: str) -> Tensors:
    return dict(zip(names.split(), inputs, strict=True))


# Each op on real tensors, and on a compiler's fake ones


def _forward(inputs: list[Tensor], names: str, tracked: str, *options: Any) -> tuple[Tensor, Tensor]:
    y, kept = _passes.forward(_named(inputs, names), tracked.split(), Options(*options))
    return y, _tickets.issue(kept) if tracked else _tickets.blank()


def _fake_forward(inputs: list[Tensor], names: str, *_: Any) -> tuple[Tensor, Tensor]:
    return _passes.empty_result(_named(inputs, names)), _tickets.blank()


def _backward(
    dy: Tensor, ticket: Tensor, inputs: list[Tensor], names: str, tracked: str, *options: Any
) -> list[Tensor]:
    kept = _tickets.redeem(ticket)
    return _passes.backward(dy, kept, _named(inputs, names), tracked.split(), Options(*options))


def _fake_backward(
    dy: Tensor, ticket: Tensor, inputs: list[Tensor], names: str, tracked: str, *_: Any
) -> list[Tensor]:
    return _passes.empty_gradients(_named(inputs, names), tracked.split())


def _weigh(inputs: list[Tensor], names: str, *options: Any) -> Tensor:
    return _passes.weigh(_named(inputs, names), Options(*options))


def _fake_weigh(inputs: list[Tensor], names: str, *_: Any) -> Tensor:
    return _passes.empty_weights(_named(inputs, names))


# And under autograd


class _Attention(torch.autograd.Function):
    """torch.library.register_autograd would write this for us, but is slow over a list of tensors."""

    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            y, ticket = torch.ops.tacet.attention.default(inputs, *rest)
        ctx.rest = rest
        ctx.save_for_backward(ticket, *inputs)
        return y, ticket

    @staticmethod
    def backward(ctx: Any, dy: Tensor, d_ticket: Tensor) -> tuple[Tensor | None, ...]:
        ticket, *tensors = ctx.saved_tensors
        names, _, *options = ctx.rest
        inputs = _named(tensors, names)
        tracked = [name for name, needs in zip(inputs, ctx.needs_input_grad[1:], strict=True) if needs]
        found = iter(gradients(dy, ticket, inputs, tracked, Options(*options)))
        return tuple(next(found) if needs else None for needs in ctx.needs_input_grad)


class _AttentionBackward(torch.autograd.Function):
    """It is here to refuse. `once_differentiable` would drop a second derivative unless dy had a gradient."""

    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], dy: Tensor, ticket: Tensor, *inputs: Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.tacet.attention_backward.default(dy, ticket, inputs, *rest))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        raise NotImplementedError("tacet.attention has no second derivative")


def _record_forward(inputs: list[Tensor], *rest: Any) -> Any:
    return _Attention.apply(rest, *inputs)


def _record_backward(dy: Tensor, ticket: Tensor, inputs: list[Tensor], *rest: Any) -> list[Tensor]:
    return list(_AttentionBackward.apply(rest, dy, ticket, *inputs))


def _register(name: str, schema: str, real: Any, fake: Any, record: Any = None) -> None:
    tags = [
        getattr(torch.Tag, tag)
        for tag in ("pt2_compliant_tag", "cudagraph_unsafe")
        if hasattr(torch.Tag, tag)
    ]
    _library.define(name + schema, tags=tags)
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tacet::{name}", fake, lib=_library)
    if record:
        _library.impl(name, record, "Autograd")


_OPTIONS = "str variant, str formula, bool causal, int window, float dropout, bool stored"
_CALL = f"Tensor[] inputs, str names, str tracked, {_OPTIONS}"
_register("attention", f"({_CALL}) -> (Tensor, Tensor)", _forward, _fake_forward, _record_forward)
_register(
    "attention_backward",
    f"(Tensor dy, Tensor ticket, {_CALL}) -> Tensor[]",
    _backward,
    _fake_backward,
    _record_backward,
)
_register("weights", f"(Tensor[] inputs, str names, {_OPTIONS}) -> Tensor", _weigh, _fake_weigh)
