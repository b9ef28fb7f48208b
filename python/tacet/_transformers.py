"""The attention function that a patched model calls, and the hook that tells it what it cannot see."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedConfig
from transformers.cache_utils import CacheLayerMixin
from transformers.masking_utils import eager_mask, sdpa_mask
from transformers.utils.output_capturing import _active_collector

from . import _peft, _shared, _torch, _watch
from ._arguments import Inputs, Options, given
from ._layout import Layout, arrange, reordered
from ._native import hiding_bias
from ._plan import Plan
from ._token_cache import TokenCache, slides_in_its_own_way

# A model hands its attention masks in one of two styles. In sdpa's they are booleans, and a plain causal one
# is left to `is_causal`. In eager's they are added to the scores, and without one a query sees every key.
SDPA_STYLE = "tacet"
EAGER_STYLE = "tacet_eager"
STYLES = (SDPA_STYLE, EAGER_STYLE)

# A model passes all its keywords on. Any other that holds a tensor or a float may change the weights.
_HARMLESS = (
    "input_ids",
    "position_ids",
    "cache_position",
    "token_type_ids",
    "mm_token_type_ids",
    "labels",
    "shift_labels",
    "num_items_in_batch",
    "logits_to_keep",
    "cu_seq_lens_q",
    "cu_seq_lens_k",
    "max_length_q",
    "max_length_k",
    "seq_idx",
    "indices",  # of the keys that a sparse model picked, which its mask holds too
)


def before_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Passes on the cache and a formula's token values, since the attention function gets neither."""
    if module.config._attn_implementation not in STYLES:
        raise RuntimeError(
            "this model's attention was set anew after patching; call tacet.patch(model) again"
        )
    _peft.require_its_adapter(module.tacet)
    plan = module._tacet_plan
    if not plan.traits.passes_keywords:
        return args, kwargs
    if kwargs.get("output_attentions"):
        kwargs = kwargs | {"tacet_wants_weights": True}
    if not plan.reads_own_key:
        return args, kwargs
    passed = next((x for x in (*args, *kwargs.values()) if isinstance(x, Cache)), None)
    cache = getattr(passed, "self_attention_cache", passed)
    tokens = tokens_of(args, kwargs)
    values = module.tacet._token_values(tokens, _shared.ids_for(module, kwargs.get("tacet_shared"), tokens))
    by_query = {name: values.pop(name) for name in plan.by_query if name in values}
    if values and cache is not None:
        stand_in = TokenCache(cache, values)
        args = tuple(stand_in if x is passed else x for x in args)
        kwargs = {name: stand_in if x is passed else x for name, x in kwargs.items()}
    return args, kwargs | {"tacet_cache": cache, "tacet_token_values": values, "tacet_query_values": by_query}


def before_model(*_: object) -> None:
    """Does nothing. Models that the first release pickled name this hook and the next."""


_before_module = before_model


def tokens_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The input of an attention module."""
    return args[0] if args else kwargs.get("hidden_states")


def scale_of(scaling: float | None, width: int) -> float:
    """How many times the usual scale of the scores this is."""
    return 1.0 if scaling is None else scaling * width**0.5


def attend(
    plan: Plan,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    causal_without_mask: bool,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    tacet_cache: Any = None,
    tacet_token_values: Inputs | None = None,
    tacet_query_values: Inputs | None = None,
    tacet_shared: _shared.Shared | None = None,
    tacet_wants_weights: bool = False,
    **rest: Any,
) -> tuple[Tensor, Tensor | None]:
    """One call, with the keywords that the model gave."""
    _refuse_unknown(plan, rest)
    if layer._token_names and tacet_token_values is None:
        raise NotImplementedError(f"{plan.name} reads the tokens, which this model's attention is not given")
    if tacet_wants_weights and plan.maps != 1:
        raise NotImplementedError(
            f"`output_attentions` needs one map for each head, and {plan.name} has {plan.maps}"
        )
    values = (tacet_token_values or {}) | (tacet_query_values or {})
    values = values | _shared.exchange(plan, tacet_shared, (query, key, value))
    mask, bias = _split_mask(plan, attention_mask, position_bias)
    if plan.name == "sm" and not plan.traits.has_sinks:
        query, mask, bias = _with_blind_queries(attention_mask, query, mask, bias)
    queries, keys = query.shape[2], key.shape[2]
    if mask is None and causal_without_mask and queries > 1:
        keys = queries  # the rest is a static cache's empty room
    elif mask is not None and mask.shape[3] > 1:
        keys = min(keys, mask.shape[3])
    by_query = {"q": _scaled(plan, query, scaling)}
    by_key = {"k": key, "v": value}
    for name, x in values.items():
        if name in plan.by_query and x.shape[2] == queries:
            by_query[name] = x
        else:
            by_key[name] = x
    inputs = by_query | {name: x[:, :, :keys] for name, x in by_key.items()}
    inputs = inputs | given(mask=mask, score_bias=None if bias is None else bias[..., :keys])
    inputs = _with_documents(inputs, rest.get("cu_seq_lens_q"), rest.get("seq_idx"))

    # A mask holds the order, and may show later keys. So the flag is set only where it says something more.
    causal = causal_without_mask
    if mask is not None:
        causal = plan.reads_causal and plan.traits.causal and is_causal is not False
    layout = None
    if plan.reads_own_key:
        inputs, layout = _lined_up(plan, inputs, list(by_query), list(by_key), tacet_cache, id(layer), causal)
    if plan.needs_time:
        inputs = inputs | {"time": torch.arange(keys, device=query.device).expand(query.shape[0], -1)}

    def run(path: Any, dropout: float) -> Tensor:
        if plan.variant != plan.name or plan.traits.cap is not None:
            path = _with_own_softmax(path, plan, rest.get("s_aux"))
        result: Tensor = layer._run(path, inputs, causal, 0, dropout)
        return result if layout is None else reordered(result, layout.queries.argsort(1), 2)

    y = run(_torch.attend, dropout).transpose(1, 2).contiguous()
    if not tacet_wants_weights:
        return y, None
    weights = run(_torch.weigh, 0.0)
    if layout is not None:
        weights = reordered(weights, layout.keys.argsort(1), 3)
    return y, torch.nn.functional.pad(weights, (0, key.shape[2] - weights.shape[3]))


def _scaled(plan: Plan, query: Tensor, scaling: float | None) -> Tensor:
    """Under a vector formula the plan's variant has the model's scale already."""
    rest = scale_of(scaling, query.shape[3]) / (plan.traits.scale if plan.is_vector else 1)
    if abs(rest - 1) <= 1e-12:
        return query
    if plan.is_vector:
        raise NotImplementedError(f"{plan.name} needs a fixed `scaling`, but this model's has changed")
    return query * rest


def _refuse_unknown(plan: Plan, keywords: dict[str, Any]) -> None:
    known = (*_HARMLESS, "softcap", "s_aux") if plan.traits.has_sinks else (*_HARMLESS, "softcap")
    unknown = [name for name, x in keywords.items() if isinstance(x, (Tensor, float)) and name not in known]
    if keywords.get("softcap") != plan.traits.cap:
        unknown.append("softcap")
    if unknown:
        raise NotImplementedError(
            f"this model gives its attention `{unknown[0]}`, which tacet.patch cannot honour"
        )


def _split_mask(plan: Plan, mask: Tensor | None, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Which keys are shown, and what is added to their scores."""
    if mask is not None and mask.ndim != 4:
        raise NotImplementedError(
            f"attention_mask reached the attention as {list(mask.shape)}, not four axes"
        )
    if mask is not None and mask.is_floating_point():
        added = mask
        mask = added > hiding_bias
        added = added.masked_fill(~mask, 0)
        bias = added if bias is None else added + bias
    elif mask is not None and mask.dtype != torch.bool:
        raise NotImplementedError(
            f"attention_mask holds {mask.dtype}, which could be keys to keep or numbers to add to the "
            "scores; pass booleans or floats"
        )
    if bias is not None and plan.traits.cap is not None and (torch.compiler.is_compiling() or bias.any()):
        raise NotImplementedError("this model's `softcap` would cap a bias too; pass the mask as booleans")
    return mask, bias


def _with_blind_queries(
    added: Tensor | None, query: Tensor, mask: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Copies what a softmax does for a *blind* query, all of whose keys a finite mask hides.

    Lowering every score hides nothing, and a very low mask rounds the scores away, so the model's own
    attention averages all the values. Layers of other kinds in the same model may read that result.
    """
    if added is None or mask is None or bias is None or not added.is_floating_point():
        return query, mask, bias
    highest = added.amax(3, keepdim=True)
    is_blind = (highest <= hiding_bias) & highest.isfinite()
    is_even = is_blind & (highest.float() + 1 == highest.float())
    return query.masked_fill(is_even, 0), mask | (is_blind & (added == highest)), bias.masked_fill(is_even, 0)


def _with_documents(inputs: Inputs, ends: Tensor | None, numbers: Tensor | None) -> Inputs:
    """A flattened batch may say where its documents end, or give each token its document's number."""
    batch, _, queries, _ = inputs["q"].shape
    if ends is not None:
        place = torch.arange(batch * queries, device=inputs["q"].device).view(batch, queries)
        numbers = torch.bucketize(place, ends.to(place), right=True)
    if numbers is None:
        return inputs
    if inputs["k"].shape[2] != queries:
        raise NotImplementedError(
            "`cu_seq_lens_q` and `seq_idx` do not cover cached keys; pass use_cache=False"
        )
    numbers = numbers.to(inputs["q"].device)
    if "mask" not in inputs:
        return inputs | {"segment": numbers}
    return inputs | {"mask": inputs["mask"] & (numbers[:, None, :, None] == numbers[:, None, None, :])}


def _lined_up(
    plan: Plan,
    inputs: Inputs,
    by_query: list[str],
    by_key: list[str],
    cache: Any,
    layer_id: int,
    causal: bool,
) -> tuple[Inputs, Layout | None]:
    """The inputs with the last query at the last key, and no padding between tokens; and how they moved."""
    batch, _, queries, _ = inputs["q"].shape
    keys = inputs["k"].shape[2]
    tokens = _token_count(cache, queries)
    if keys > queries and plan.filters_queries:
        raise NotImplementedError(
            f"{plan.name} reads earlier queries or outputs, which no cache holds; pass use_cache=False"
        )
    if any(inputs[name].shape[2] != keys for name in by_key):
        raise NotImplementedError(
            f"{plan.name} reads tokens that this layer does not cache; pass use_cache=False"
        )
    if keys > queries and cache is not None and any(map(slides_in_its_own_way, cache.layers)):
        raise NotImplementedError(
            f"{plan.name} needs keys in order, but the cache is the model's own; pass use_cache=False"
        )
    mask = inputs.get("mask")
    seen = getattr(cache, "_tacet_seen", {})  # by each layer's last call
    if mask is None:
        if not isinstance(tokens, Tensor) and tokens != keys:
            raise NotImplementedError(
                f"{plan.name} must know each query's own key, but this model has others"
            )
        if cache is not None:
            cache._tacet_left_padding = None
            cache._tacet_seen = seen | {layer_id: torch.arange(keys, device="cpu")[None]}
        return inputs, None

    mask = mask.expand(batch, -1, queries, keys)
    tokens = tokens if isinstance(tokens, Tensor) else torch.full((), tokens, device="cpu")
    layout = arrange(
        plan, mask, tokens, getattr(cache, "_tacet_left_padding", None), seen.get(layer_id), causal
    )
    if cache is not None:
        cache._tacet_seen = seen | {layer_id: layout.seen}
    if cache is not None and plan.reads_hidden_past:
        cache._tacet_left_padding = layout.left_padding
    inputs = inputs | given(mask=layout.mask, segment=layout.segment if plan.reads_places else None)
    if not torch.compiler.is_compiling() and (layout.keys.diff() == 1).all():
        return inputs, None
    moved = {name: reordered(inputs[name], layout.keys, 2) for name in by_key}
    moved.update({name: reordered(inputs[name], layout.queries, 2) for name in by_query})
    if "score_bias" in inputs:
        moved["score_bias"] = reordered(reordered(inputs["score_bias"], layout.keys, 3), layout.queries, 2)
    return inputs | moved, layout


def _token_count(cache: Any, queries: int) -> int | Tensor:
    """How many tokens the model has read, these queries included. The cache's first layer has them by now."""
    for layer in () if cache is None else cache.layers:
        if isinstance(layer, CacheLayerMixin) and layer.is_initialized:
            return layer.get_seq_length()
    return queries


def _with_own_softmax(path: Any, plan: Plan, sinks: Tensor | None) -> Any:
    """`path`, under the variant that has the model's soft cap, sinks or scale."""

    def run(inputs: Inputs, options: Options, step: Tensor | None) -> Any:
        if sinks is not None:
            inputs = inputs | {"sink": sinks.flatten()}
            if "tau" in inputs:  # the option `per` is its too
                inputs["tau"] = inputs["tau"].expand(plan.traits.heads)
        return path(inputs, Options(plan.variant, plan.formula, *options[2:]), step)

    return run


def is_causal_without_mask(style: str, module: Any, keywords: dict[str, Any]) -> bool:
    said = keywords.get("is_causal")
    return style == SDPA_STYLE and bool(getattr(module, "is_causal", True) if said is None else said)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **keywords: Any
) -> tuple[Tensor, Tensor | None]:
    if not hasattr(module, "_tacet_plan"):
        raise NotImplementedError(
            f"this {type(module).__name__} is not patched; if it is self-attention, call tacet.patch(model)"
        )
    # Most models keep `output_attentions` from their layers, and collect the maps with hooks.
    if "attentions" in (_active_collector.get() or {}):
        keywords["tacet_wants_weights"] = True
    causal = is_causal_without_mask(module.config._attn_implementation, module, keywords)
    plan = module._tacet_plan
    return attend(
        plan, module.tacet, query, key, value, attention_mask, causal_without_mask=causal, **keywords
    )


def register(attention: Any, suffix: str = "") -> None:
    """Adds an attention function to transformers' table, once for each style."""
    for style, mask in ((SDPA_STYLE, sdpa_mask), (EAGER_STYLE, eager_mask)):
        AttentionInterface.register(style + suffix, attention)
        AttentionMaskInterface.register(style + suffix, mask)  # or transformers would drop the padding


register(_attention)
_watch.allow_maps(PreTrainedConfig)
