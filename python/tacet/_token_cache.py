"""Keeps a formula's token values in a transformers cache."""

from typing import Any

import torch
from torch import Tensor


class TokenCache:
    """Stands in for the cache during one call of an attention module.

    The token values ride as further columns of v, so they follow when beams are reordered or tokens dropped.
    `update` replaces each of `values`, [B, H, T], by that of all the cached tokens.
    """

    def __init__(self, cache: Any, values: dict[str, Tensor]) -> None:
        self._cache = cache
        self._values = values

    def update(self, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        key_heads = v.shape[1]
        columns = [x.unflatten(1, (key_heads, -1)).transpose(2, 3).to(v.dtype) for x in self._values.values()]
        all_k, widened = self._cache.update(k, torch.cat([v, *columns], 3), *args, **kwargs)
        all_v, *all_columns = widened.split([x.shape[3] for x in (v, *columns)], 3)
        for name, x in zip(list(self._values), all_columns, strict=True):
            self._values[name] = x.transpose(2, 3).flatten(1, 2)
        return all_k, all_v

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)
