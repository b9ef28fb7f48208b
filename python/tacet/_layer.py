"""The module that owns a variant's learned tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from . import _native, _stored, _torch, _warm
from ._arguments import Inputs, checked_options, given
from ._catalogue import defined_formula, parsed


class Attention(nn.Module):
    """A variant with its learned tensors, under the names and at the start values of Tacet's own models.

    Args:
        variant: a name such as "pn_fir_tau:p=8".
        heads: how many query heads there are.
        head_width: the last size of q.
        token_width: the last size of `x`, if that is not heads * head_width.
        length: of a training window, by which `fourier` starts its centres.
    """

    warm_steps: Tensor  # how many optimiser steps it has had, if it warms up

    def __init__(
        self,
        variant: str,
        heads: int,
        head_width: int,
        *,
        token_width: int | None = None,
        length: int = 0,
        _formula: str | None = None,  # the text of its base, whatever `define` has said
    ) -> None:
        super().__init__()
        self._heads = _checked_size("heads", heads, 1)
        self._head_width = _checked_size("head_width", head_width, 1)
        self._token_width = (
            heads * head_width if token_width is None else _checked_size("token_width", token_width, 1)
        )
        self._length = _checked_size("length", length, 0)
        facts = parsed(variant, defined_formula(variant) if _formula is None else _formula)
        self._variant = variant
        self._formula = facts.formula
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
        return parsed(self._variant, self._formula).learned(self._heads, self._head_width, self._length)

    def _declare(self, learned: _native.Learned) -> None:
        name = learned.stored_name
        if hasattr(self, name):
            raise ValueError(f"'{name}' is an attribute of every module; rename it in the formula")
        if learned.is_by_token:
            self.add_module(name, _TokenMap(self._heads, self._token_width))
            self._token_names.append(name)
            return
        self._stored_names[learned.name] = name
        if learned.trains:
            self.register_parameter(name, nn.Parameter(torch.empty(learned.shape)))
        else:
            self.register_buffer(name, torch.empty(learned.shape))

    def reset_parameters(self) -> None:
        with torch.no_grad():
            for learned in self._learned():
                place = getattr(self, learned.stored_name)
                if learned.is_by_token:
                    place.weight.zero_()
                    place = place.bias
                place.copy_(torch.tensor(learned.starts, dtype=torch.float64).view(learned.shape))
            if self._warms:
                self.warm_steps.zero_()

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        x: Tensor | None = None,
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

        x, [B, Tk, token_width], holds the keys' tokens. A formula's token values are made from it, and so is
        the presence that `o` needs, unless that is given. Other variants ignore it.
        """
        optional = given(mask=mask, score_bias=score_bias, segment=segment, time=time)
        inputs = {"q": q, "k": k, "v": v} | optional | self._of_tokens(x, presence)
        return self._run(_torch.attend, inputs, causal, window, dropout)

    def weights(
        self,
        q: Tensor,
        k: Tensor,
        *,
        x: Tensor | None = None,
        causal: bool = True,
        window: int = 0,
        mask: Tensor | None = None,
        score_bias: Tensor | None = None,
        segment: Tensor | None = None,
        time: Tensor | None = None,
        presence: Tensor | None = None,
        v: Tensor | None = None,
    ) -> Tensor:
        """`tacet.weights` with the learned tensors filled in."""
        optional = given(v=v, mask=mask, score_bias=score_bias, segment=segment, time=time)
        inputs = {"q": q, "k": k} | optional | self._of_tokens(x, presence)
        return self._run(_torch.weigh, inputs, causal, window, 0.0)

    def _of_tokens(self, x: Tensor | None, presence: Tensor | None) -> Inputs:
        if presence is None and self._presence_floor is not None:
            presence = _presence_of(self._checked_tokens(x), self._presence_floor)
        return given(presence=presence) | self._token_values(x)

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
        step = self.warm_steps.clone() if self._warms else None  # the count may move before the backward pass
        result: Tensor = path(inputs | stored, options, step)
        if self._warms and self.training and result.requires_grad:
            _warm.note_training(self, result)
        return result

    def _token_values(self, x: Tensor | None) -> dict[str, Tensor]:
        return {name: getattr(self, name)(self._checked_tokens(x)) for name in self._token_names}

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
    """From tokens [B, T, width] to a number for each head and token, [B, H, T]."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(heads, width))
        self.bias = nn.Parameter(torch.empty(heads))

    def forward(self, x: Tensor) -> Tensor:
        products = nn.functional.linear(x, self.weight.to(x.dtype))
        return (products + self.bias).transpose(1, 2)  # added apart, so that autocast does not round it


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
