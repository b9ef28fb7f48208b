"""Keeps a formula's token values in a transformers cache."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache


def _with_rest(x: Tensor, dtype: torch.dtype) -> Tensor:
    """x rounded to that type, and beside it what the rounding lost."""
    rounded = x.to(dtype)
    return torch.cat([rounded, (x - rounded).to(dtype)], -1)


def slides_in_its_own_way(layer: Any) -> bool:
    """transformers' sliding caches keep the last keys in order. A model's own may not."""
    return getattr(layer, "is_sliding", False) and type(layer).update.__module__ != Cache.__module__


class TokenCache:
    """Stands in for the cache during one call of an attention module.

    The token values are stored as extra columns of v, so they follow when beams are reordered or tokens
    dropped. `update` replaces each of `values`, [B, H, T] or [B, H, T, N], by that of all the cached tokens.
    """

    def __init__(self, cache: Any, values: dict[str, Tensor]) -> None:
        self._cache = cache
        self._values = values

    def update(
        self, k: Tensor, v: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        by_key_head = [x.unflatten(1, (v.shape[1], -1)).transpose(2, 3) for x in self._values.values()]
        columns = [_with_rest(x.flatten(3), v.dtype) for x in by_key_head]
        widened = torch.cat([v, *columns], 3)
        self._make_room(layer_idx, widened.shape[3])
        all_k, widened = self._cache.update(k, widened, layer_idx, *args, **kwargs)
        all_v, *all_columns = widened.split([x.shape[3] for x in (v, *columns)], 3)
        for name, new, x in zip(list(self._values), by_key_head, all_columns, strict=True):
            rounded, rest = x.to(new.dtype).chunk(2, 3)
            self._values[name] = (rounded + rest).unflatten(3, new.shape[3:]).transpose(2, 3).flatten(1, 2)
        return all_k, all_v

    def _make_room(self, layer_idx: int, width: int) -> None:
        """A static cache may have been made beforehand, with the width of v alone."""
        if layer_idx >= len(self._cache.layers):
            return
        layer = self._cache.layers[layer_idx]
        if "Quantized" in type(layer).__name__:
            raise NotImplementedError("a quantised cache would round a formula's token values; use another")
        if not layer.is_initialized or layer.values.ndim != 4 or layer.values.shape[3] == width:
            return
        if slides_in_its_own_way(layer):
            raise NotImplementedError("the cache is the model's own, and has no room for token values")
        if not torch.compiler.is_compiling() and layer.get_seq_length() > 0:
            raise NotImplementedError(
                "this cache was filled without the formula's token values; use a new one"
            )
        layer.values = layer.values.new_zeros((*layer.values.shape[:3], width))
        layer.v_head_dim = width

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)
