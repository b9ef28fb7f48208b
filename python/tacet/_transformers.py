"""The attention function and the mask function that a patched model calls."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from . import _torch
from ._arguments import with_given
from ._catalogue import parsed
from ._layer import Attention
from ._token_cache import TokenCache

NAME = "tacet"

# A model passes all its keywords on. Any other that holds a tensor or a float would change the weights, as
# `softcap` and the sinks of `s_aux` do.
_HARMLESS = (
    "position_ids",
    "cache_position",
    "token_type_ids",
    "labels",
    "shift_labels",
    "num_items_in_batch",
)


def attach(module: Any, layer: Attention) -> None:
    if not hasattr(module, "tacet"):
        module.register_forward_pre_hook(_before_module, with_kwargs=True)
    facts = parsed(layer._variant, layer._formula)
    module.tacet = layer
    # As plain values, which torch.compile can read.
    module._tacet_reads_places = facts.reads_places
    module._tacet_has_filter = facts.has_filter
    module._tacet_filters_queries = facts.filters_queries


def before_model(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Some models keep `output_attentions` from their layers."""
    return args, (kwargs | {"tacet_wants_weights": True} if kwargs.get("output_attentions") else kwargs)


def _before_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a formula's token values, since the attention function never sees the tokens."""
    if module.tacet._token_names:
        values = module.tacet._token_values(args[0] if args else kwargs["hidden_states"])
        kwargs = kwargs | {"tacet_token_values": values}
        for name in ("cache", "past_key_values"):
            if kwargs.get(name) is not None:
                kwargs[name] = TokenCache(kwargs[name], values)
    return args, kwargs


def _mask(
    *, q_length: int, kv_length: int, q_offset: Any = 0, kv_offset: int = 0, **rest: Any
) -> Tensor | None:
    """True to keep a key. It ends at the last query's own key, though a static cache has room for more."""
    keys = int(q_offset) + q_length - kv_offset
    if keys < kv_length:
        rest |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    mask = sdpa_mask(q_length=q_length, kv_length=kv_length, q_offset=q_offset, kv_offset=kv_offset, **rest)
    if mask is None or keys >= kv_length:
        return mask
    if mask[..., keys:].any():
        raise NotImplementedError("this model shows a query keys that come after the last query's own")
    return mask[..., :keys]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    position_bias: Tensor | None = None,
    tacet_token_values: dict[str, Tensor] | None = None,
    tacet_wants_weights: bool = False,
    **rest: Any,
) -> tuple[Tensor, Tensor | None]:
    _refuse_unknown(rest)
    causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
    mask, score_bias = _split_mask(attention_mask, position_bias)
    keys = key.shape[2] if mask is None else mask.shape[3]
    _refuse_lost_past(module, query.shape[2], keys, sliding_window)
    if scaling is not None and abs(scaling * query.shape[3] ** 0.5 - 1) > 1e-12:
        query = query * (scaling * query.shape[3] ** 0.5)
    by_key = {"k": key, "v": value} | (tacet_token_values or {})
    inputs = with_given(
        {"q": query} | {name: x[:, :, :keys] for name, x in by_key.items()},
        mask=mask,
        score_bias=score_bias,
        segment=_documents(mask) if mask is not None and causal and module._tacet_reads_places else None,
    )
    causal = causal and mask is None  # a mask holds the order and the window, and may show later keys
    y = module.tacet._run(_torch.attend, inputs, causal, 0, dropout)
    weights = module.tacet._run(_torch.weigh, inputs, causal, 0, 0.0) if tacet_wants_weights else None
    return y.transpose(1, 2).contiguous(), weights


def _refuse_unknown(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        changes_weights = isinstance(value, (Tensor, float)) or (name == "softcap" and value is not None)
        if changes_weights and name not in _HARMLESS:
            raise NotImplementedError(
                f"this model gives its attention `{name}`, which tacet.patch cannot honour"
            )


def _refuse_lost_past(module: Any, queries: int, keys: int, sliding_window: int | None) -> None:
    """Decoding must give what a pass over the whole text gives."""
    if queries == keys:
        return
    variant = module.tacet._variant
    if module._tacet_filters_queries:
        raise NotImplementedError(
            f"{variant} reads earlier queries, which no cache holds; pass use_cache=False"
        )
    window = sliding_window or getattr(module.config, "attention_chunk_size", None)
    if window and keys >= window and (module._tacet_has_filter or module._tacet_reads_places):
        raise NotImplementedError(f"{variant} looks beyond the cache's sliding window; pass use_cache=False")


def _split_mask(mask: Tensor | None, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """A caller's own mask may be one to add. Its lowest numbers must hide keys from a filter too."""
    if mask is not None and mask.ndim != 4:
        raise ValueError(f"attention_mask reached the attention with shape {list(mask.shape)}, not four axes")
    if mask is None or not mask.is_floating_point():
        return mask, bias
    shown = mask > -9000
    added = mask.masked_fill(~shown, 0)
    return shown, added if bias is None else added + bias


def _documents(mask: Tensor) -> Tensor:
    """Segments, so that places count from after left padding, and afresh in each packed document."""
    shown = mask.bool().any(1)
    past = shown.shape[2] - shown.shape[1]
    is_after_padding = shown[:, :, :past].any(1).cumsum(1) > 0
    is_first = ~shown.tril(past - 1).any(2)
    return torch.cat([is_after_padding.long(), 1 + is_first.cumsum(1)], 1)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)  # without it, transformers silently drops the padding
