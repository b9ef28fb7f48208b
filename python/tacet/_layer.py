"""The module that owns a variant's learned tensors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import _native, _stored, _torch, _warm
from ._arguments import PROJECTIONS, Inputs, checked_call, checked_options, given
from ._catalogue import formula_of, parsed
from ._native import Source

Layer = Sequence[Tensor | None]  # another layer's q, k and v


class Attention(nn.Module):
    """A variant with its learned tensors, under the names and at the start values of Tacet's own models.

    Args:
        variant: a name such as "pn_fir_tau:p=8".
        heads: how many query heads there are.
        head_width: the last size of q.
        value_width: the last size of v, if a vector formula needs another than head_width.
        token_width: the last size of `x`, if that is not heads * head_width.
        vocab_size: how many ids there are, for a formula's `embedding`.
        length: of a training window, by which `fourier` starts its centres.
    """

    warm_steps: Tensor  # how many optimiser steps it has had, if it warms up

    # Layers that earlier releases pickled lack these.
    _value_width: int | None = None
    _vocab_size: int | None = None
    _borrowed: tuple[tuple[str, str, int], ...] = ()  # a name; "first" or "previous"; 0, 1 or 2 for q, k or v

    def __init__(
        self,
        variant: str,
        heads: int,
        head_width: int,
        *,
        value_width: int | None = None,
        token_width: int | None = None,
        vocab_size: int | None = None,
        length: int = 0,
        _formula: str | None = None,  # the texts of its formulas, whatever `define` has said
    ) -> None:
        super().__init__()
        self._heads = _checked_size("heads", heads, 1)
        self._head_width = _checked_size("head_width", head_width, 1)
        self._token_width = (
            heads * head_width if token_width is None else _checked_size("token_width", token_width, 1)
        )
        self._length = _checked_size("length", length, 0)
        self._value_width = None if value_width is None else _checked_size("value_width", value_width, 1)
        self._vocab_size = None if vocab_size is None else _checked_size("vocab_size", vocab_size, 1)
        self._variant = variant
        self._formula = formula_of(variant) if _formula is None else _formula
        facts = parsed(variant, self._formula)
        self._presence_floor = facts.presence_floor
        self._warms = facts.warm_steps > 0
        self._has_trained = False  # since the last step
        self._stored_names: dict[str, str] = {}
        self._token_names: list[str] = []
        for learned in self._learned():
            self._declare(learned)
        if self._warms:
            self.register_buffer("warm_steps", torch.zeros((), dtype=torch.int64))
        self._register()
        self.reset_parameters()

    def _register(self) -> None:
        if self._warms:
            _warm.count_steps_of(self)
        for learned in self._learned():
            if learned.is_transformed:
                _stored.remember(self, learned.stored_name)

    def _learned(self) -> list[_native.Learned]:
        sizes = (self._heads, self._head_width, self._value_width or self._head_width, self._length)
        return parsed(self._variant, self._formula).learned(*sizes)

    def _declare(self, learned: _native.Learned) -> None:
        name = learned.stored_name
        if learned.source in (Source.first, Source.previous):
            self._borrowed += ((name, learned.source.name, learned.projection),)
            return
        if hasattr(self, name):
            raise ValueError(f"'{name}' is an attribute of every module; rename it in the formula")
        if learned.source != Source.parameter:
            setattr(self, name, self._maker_of(learned))
            self._token_names.append(name)
            return
        self._stored_names[learned.name] = name
        if learned.trains:
            self.register_parameter(name, nn.Parameter(torch.empty(learned.shape)))
        else:
            self.register_buffer(name, torch.empty(learned.shape))

    def _maker_of(self, learned: _native.Learned) -> nn.Module | nn.Parameter:
        """What makes this tensor from the tokens, or is the table of it."""
        if learned.source == Source.token_map:
            return _TokenMap(learned.shape, self._token_width)
        if learned.source == Source.projection:
            return _Projection(learned.shape, self._token_width)
        if self._vocab_size is None:
            raise ValueError(f"{self._variant} reads an embedding of each token's id, so it needs vocab_size")
        return nn.Parameter(torch.empty(self._vocab_size, math.prod(learned.shape)))

    def reset_parameters(self) -> None:
        with torch.no_grad():
            for learned in self._learned():
                if learned.source not in (Source.first, Source.previous):
                    _reset(getattr(self, learned.stored_name), learned)
            if self._warms:
                self.warm_steps.zero_()

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        x: Tensor | None = None,
        ids: Tensor | None = None,
        first: Layer | None = None,
        previous: Layer | None = None,
        causal: bool = True,
        window: int = 0,
        dropout: float = 0.0,
        mask: Tensor | None = None,
        score_bias: Tensor | None = None,
        segment: Tensor | None = None,
        time: Tensor | None = None,
        presence: Tensor | None = None,
    ) -> Tensor:
        """`tacet.attention` with the learned tensors filled in, and with no dropout in evaluation.

        A variant ignores those of these that it does not read:
            x: [B, Tk, token_width], the keys' tokens. A formula's `token` and `project` are made from it, and
                so is the presence that `o` needs, unless that is given.
            ids: [B, Tk], those tokens' ids, for `embedding`.
            first, previous: (q, k, v) of the model's first layer, and of the layer before this one. Without
                them a formula reads this layer's own, as it must in the first layer.
        """
        optional = given(mask=mask, score_bias=score_bias, segment=segment, time=time)
        inputs = {"q": q, "k": k, "v": v} | optional | self._of_tokens(x, ids, presence)
        inputs = inputs | self._of_layers(first=first, previous=previous)
        return self._run(_torch.attend, inputs, causal, window, dropout)

    def weights(
        self,
        q: Tensor,
        k: Tensor,
        *,
        x: Tensor | None = None,
        ids: Tensor | None = None,
        first: Layer | None = None,
        previous: Layer | None = None,
        causal: bool = True,
        window: int = 0,
        mask: Tensor | None = None,
        score_bias: Tensor | None = None,
        segment: Tensor | None = None,
        time: Tensor | None = None,
        presence: Tensor | None = None,
        v: Tensor | None = None,
        call: int | None = None,
    ) -> Tensor:
        """`tacet.weights` with the learned tensors filled in."""
        optional = given(v=v, mask=mask, score_bias=score_bias, segment=segment, time=time)
        inputs = {"q": q, "k": k} | optional | self._of_tokens(x, ids, presence)
        inputs = inputs | self._of_layers(first=first, previous=previous)
        return self._run(
            functools.partial(_torch.weigh, call=checked_call(call)), inputs, causal, window, 0.0
        )

    def _of_tokens(self, x: Tensor | None, ids: Tensor | None, presence: Tensor | None) -> Inputs:
        if presence is None and self._presence_floor is not None:
            presence = _presence_of(self._checked_tokens(x), self._presence_floor)
        return given(presence=presence) | self._token_values(x, ids)

    def _of_layers(self, **layers: Layer | None) -> Inputs:
        inputs = {}
        for name, source, which in self._borrowed:
            layer = layers[source]
            if layer is None:
                continue
            if not isinstance(layer, (tuple, list)) or len(layer) != 3 or layer[which] is None:
                raise TypeError(
                    f"{source} must be a tuple (q, k, v), of which {self._variant} reads {PROJECTIONS[which]}"
                )
            inputs[name] = layer[which]
        return inputs

    def _run(self, path: Any, inputs: Inputs, causal: bool, window: int, dropout: float) -> Tensor:
        q = inputs["q"]
        has_four_axes = isinstance(q, Tensor) and q.ndim == 4  # `path` refuses any other q
        if has_four_axes and (q.shape[1], q.shape[3]) != (self._heads, self._head_width):
            raise ValueError(
                f"q has shape {list(q.shape)}, but the layer has heads={self._heads} and "
                f"head_width={self._head_width}: [batch, heads, tokens, head_width]"
            )
        options = checked_options(
            self._variant, self._formula, causal, window, dropout if self.training else 0.0, stored=True
        )
        stored = {name: getattr(self, stored_name) for name, stored_name in self._stored_names.items()}
        for name, _, which in self._borrowed:
            inputs = inputs | given(
                **{name: _for_each_head(inputs.get(name, inputs.get(PROJECTIONS[which])), self._heads)}
            )
        step = self.warm_steps.clone() if self._warms else None  # the count may move before the backward pass
        result: Tensor = path(inputs | stored, options, step)
        if self._warms and self.training and result.requires_grad:
            _warm.note_training(self, result)
        return result

    def _token_values(self, x: Tensor | None, ids: Tensor | None) -> dict[str, Tensor]:
        values = {}
        for name in self._token_names:
            maker = getattr(self, name)
            if isinstance(maker, nn.Module):
                values[name] = maker(self._checked_tokens(x))
            else:
                values[name] = _by_head(nn.functional.embedding(self._checked_ids(ids), maker), self._heads)
        return values

    def _checked_ids(self, ids: Tensor | None) -> Tensor:
        if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.dtype not in (torch.int32, torch.int64):
            raise TypeError(
                f"{self._variant} reads an embedding, so ids must be integers of shape [batch, keys]"
            )
        return ids

    def _checked_tokens(self, x: Tensor | None) -> Tensor:
        wanted = f"[batch, keys, {self._token_width}]"
        if not isinstance(x, Tensor):
            raise TypeError(f"{self._variant} reads the tokens, so x must be a tensor of shape {wanted}")
        if x.ndim != 3 or x.shape[2] != self._token_width:
            raise ValueError(f"x has shape {list(x.shape)}, but must be {wanted}; token_width sets the last")
        return x

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)
        self._register()

    def extra_repr(self) -> str:
        return f"{self._variant!r}, heads={self._heads}, head_width={self._head_width}"


class _TokenMap(nn.Module):
    """From tokens [B, T, width] to a number or a vector for each head: [B, H, T] or [B, H, T, N]."""

    def __init__(self, shape: list[int], width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(math.prod(shape), width))
        self.bias = nn.Parameter(torch.empty(shape))

    def forward(self, x: Tensor) -> Tensor:
        products = nn.functional.linear(x, self.weight.to(x.dtype)).unflatten(2, self.bias.shape)
        return (products + self.bias).transpose(1, 2)  # added apart, so that autocast does not round it


class _Projection(nn.Module):
    """The same with no bias. It is no nn.Linear, which peft and quantisers would take for the model's."""

    def __init__(self, shape: list[int], width: int) -> None:
        super().__init__()
        self.heads = shape[0]
        self.weight = nn.Parameter(torch.empty(math.prod(shape), width))

    def forward(self, x: Tensor) -> Tensor:
        return _by_head(nn.functional.linear(x, self.weight.to(x.dtype)), self.heads)


def _reset(place: Any, learned: _native.Learned) -> None:
    starts = torch.tensor(learned.starts, dtype=torch.float64).view(learned.shape)
    if learned.source == Source.token_map:
        place.weight.zero_()
        place.bias.copy_(starts)
    elif learned.source == Source.projection:
        place.weight.normal_(0, 0.02)  # as q's matrix starts, in Tacet's models and in most others
    elif learned.source == Source.embedding:
        place.copy_(starts.flatten())
    elif learned.start_deviation > 0:
        place.normal_(0, learned.start_deviation)
    else:
        place.copy_(starts)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def _for_each_head(x: Any, heads: int) -> Any:
    """Repeats each key head for its group. What is no such tensor is left for the call to refuse."""
    is_grouped = isinstance(x, Tensor) and x.ndim == 4 and 0 < x.shape[1] < heads
    return x.repeat_interleave(heads // x.shape[1], 1) if is_grouped else x


def _presence_of(x: Tensor, floor: float) -> Tensor:
    energy = x.to(torch.promote_types(x.dtype, torch.float32)).square().sum(-1)
    # Written as energy / (floor + energy), its gradient would be lost in rounding wherever it is near 1.
    slope_carrier = -floor / (floor + energy)
    return (energy / (floor + energy)).detach() + (slope_carrier - slope_carrier.detach())


def _checked_size(name: str, size: int, least: int) -> int:
    if not isinstance(size, int) or isinstance(size, bool):
        raise TypeError(f"{name} must be an int, not {size!r}")
    if not least <= size <= 2**24:
        raise ValueError(f"{name} must be from {least} to 2**24, not {size}")
    return size
