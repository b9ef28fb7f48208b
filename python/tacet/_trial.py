"""Runs a model on a few tokens, to learn what its attention does and to prove that `sm` does the same.

The reference is the model's own eager attention function. Both are given random q, k and v in f32, so that
the proof depends neither on the weights nor on their precision.
"""

import dataclasses
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ._arguments import given
from ._layer import Attention
from ._native import hiding_bias
from ._plan import Traits, plan_for
from ._transformers import (
    EAGER_STYLE,
    SDPA_STYLE,
    attend,
    is_causal_without_mask,
    register,
    scale_of,
    tokens_of,
)

_PADDING = [[0, 0, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1, 1, 0]]


@dataclasses.dataclass
class _Call:
    """One call of the attention function."""

    module: Any
    traits: Traits
    qkv: list[Tensor]
    mask: Tensor | None
    keywords: dict[str, Any]
    expected: Tensor  # by the eager function
    is_token: Tensor  # [B, T]: false for padding, whose result means nothing


class _Pass:
    """Records one forward pass. Given a `reference`, each call returns what it returned in that pass."""

    def __init__(self, padding: Tensor, reference: "_Pass | None") -> None:
        self.padding = padding
        self.reference = reference
        self.calls: list[_Call] = []
        self.given: list[Any] = []  # the arguments of the module that is running
        self.output = torch.empty(0)

    def before_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes all tokens alike, so that keys differ only if the module rotates them."""
        tokens = tokens_of(args, kwargs)
        self.given = [tokens, *args, *kwargs.values()]
        if isinstance(tokens, Tensor) and tokens.ndim == 3:
            alike = tokens[:, 4:5].expand_as(tokens).contiguous()
            args = tuple(alike if x is tokens else x for x in args)
            kwargs = {name: alike if x is tokens else x for name, x in kwargs.items()}
        return args, kwargs | {"tacet_cache": None} if _takes_keywords(module) else kwargs

    def attention(
        self, module: Any, qkv: list[Tensor], mask: Tensor | None, keywords: dict[str, Any]
    ) -> Tensor:
        if self.reference is not None:
            call = dataclasses.replace(self.reference.calls[len(self.calls)], mask=mask, keywords=keywords)
        else:
            random = _random([x.shape for x in qkv], qkv[0].device)
            expected = _eager_function(module)(module, *random, mask, **keywords)[0]
            traits = self._traits(qkv, mask, keywords)
            call = _Call(module, traits, random, mask, keywords, expected, self.padding.bool())
        self.calls.append(call)
        return call.expected.to(qkv[0].dtype)

    def _traits(self, qkv: list[Tensor], mask: Tensor | None, keywords: dict[str, Any]) -> Traits:
        q, k, v = qkv
        tokens = self.given[0]
        is_by_query = isinstance(tokens, Tensor) and tokens.shape[:-1] == (q.shape[0], q.shape[2])
        last, before = k[:, :, -1].float(), k[:, :, -2].float()
        share_moved = ((last - before).abs() > 0.05 * last.abs()).float().mean()
        return Traits(
            heads=q.shape[1],
            head_width=q.shape[3],
            value_width=v.shape[3],
            token_width=tokens.shape[2] if is_by_query else None,
            causal=mask is not None and not (mask > hiding_bias).expand(-1, -1, q.shape[2], -1).triu(1).any(),
            rotary=bool(share_moved > 0.01),
            cap=keywords.get("softcap"),
            has_sinks=keywords.get("s_aux") is not None,
            makes_mask=mask is not None and not any(mask is x for x in self.given),
            has_other_keys=k.shape[2] != q.shape[2],
            passes_keywords="tacet_cache" in keywords,
            scale=float(scale_of(keywords.get("scaling"), q.shape[3])),
        )


def study(model: Any, modules: list[Any]) -> tuple[str, dict[Any, Traits]]:
    """The style of mask under which `sm` is the model's attention, and the traits of the modules that ran.

    Of a model that cannot be run on tokens, such as one for images, only the eager function is compared, and
    the rest is read from its config.
    """
    try:
        references = [_run(model, modules, EAGER_STYLE, is_padded, None) for is_padded in (False, True)]
    except Exception:
        references = []
    calls = [call for reference in references for call in reference.calls]
    has_run = bool(calls)
    if has_run:
        traits = {call.module: call.traits for call in references[0].calls}
    else:
        traits = {module: _declared_traits(model, module) for module in modules}
        calls = [
            _lone_call(module, traits[module]) for module in modules if not next(module.parameters()).is_meta
        ]
    if not all(_agrees(EAGER_STYLE, call) for call in calls):
        raise NotImplementedError(
            f"model is a {type(model).__name__}, whose attention is not a softmax that Tacet can reproduce"
        )
    takes_sdpa_style = _takes_sdpa_style(model, modules, references) if has_run else model._supports_sdpa
    return SDPA_STYLE if takes_sdpa_style else EAGER_STYLE, traits


def _takes_sdpa_style(model: Any, modules: list[Any], references: list[_Pass]) -> bool:
    """That style saves a mask's memory, but a model may misread it, or have `is_causal` wrong."""
    for is_padded, reference in zip((False, True), references, strict=True):
        try:
            again = _run(model, modules, SDPA_STYLE, is_padded, reference)
        except Exception:
            return False
        is_token = reference.padding.bool()
        # Where a model's sdpa and eager attention disagree on causality, the one that it runs under decides.
        trusts_flag = model.config._attn_implementation == "sdpa"
        if not all(
            _agrees(SDPA_STYLE, call) for call in again.calls if call.mask is not None or not trusts_flag
        ):
            return False
        if not _is_close(again.output, reference.output, is_token):
            return False
    return True


def _run(model: Any, modules: list[Any], style: str, is_padded: bool, reference: _Pass | None) -> _Pass:
    padding = torch.tensor(_PADDING, device=model.device)
    this = _Pass(padding if is_padded else torch.ones_like(padding), reference)
    inputs = {"input_ids": 3 + torch.arange(16, device=model.device).view(2, 8) % 5}
    if is_padded:
        inputs["attention_mask"] = padding
    modes = {module: module.training for module in model.modules()}
    implementation = model.config._attn_implementation
    hooks = [module.register_forward_pre_hook(this.before_module, with_kwargs=True) for module in modules]
    try:
        for module in modes:
            module.training = False  # `eval` would also change a model's kernels
        for module in modules:
            module._tacet_pass = this
        model.config._attn_implementation_internal = f"{style}_trial"
        with torch.no_grad(), torch.random.fork_rng([]):
            this.output = model(**inputs)[0]
    finally:
        model.config._attn_implementation_internal = implementation
        for module, hook in zip(modules, hooks, strict=True):
            hook.remove()
            del module._tacet_pass
        for module, mode in modes.items():
            module.training = mode
    return this


def _lone_call(module: Any, traits: Traits) -> _Call:
    """A call that the module might make, for a model that cannot be run."""
    key_heads = traits.heads // getattr(module, "num_key_value_groups", 1)
    shapes = [(1, heads, 8, traits.head_width) for heads in (traits.heads, key_heads, key_heads)]
    qkv = _random(shapes, next(module.parameters()).device)
    keywords = given(scaling=0.3, dropout=0.0, softcap=traits.cap, s_aux=getattr(module, "sinks", None))
    try:
        with torch.no_grad():
            expected = _eager_function(module)(module, *qkv, None, **keywords)[0]
    except Exception as error:
        kind = type(module).__name__
        raise NotImplementedError(f"{kind} has no working eager attention to compare with") from error
    return _Call(module, traits, qkv, None, keywords, expected, torch.ones(1, 8, dtype=torch.bool))


def _random(shapes: list[Any], device: torch.device) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)
        for shape in shapes
    ]


def _agrees(style: str, call: _Call) -> bool:
    traits = call.traits
    plan = plan_for(traits, "sm", "")
    layer = Attention("sm", traits.heads, traits.head_width, _formula="").eval()
    causal = is_causal_without_mask(style, call.module, call.keywords)
    q, k, v = call.qkv
    with torch.no_grad():
        found = attend(plan, layer, q, k, v, call.mask, causal_without_mask=causal, **call.keywords)[0]
    return _is_close(found, call.expected, call.is_token)


def _is_close(found: Tensor, expected: Tensor, is_token: Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    if found.shape[:2] == is_token.shape:
        found, expected = (x[is_token.to(x.device)] for x in (found, expected))
    return bool((found.float() - expected.float()).norm() <= 0.01 * expected.float().norm())


def _takes_keywords(module: nn.Module) -> bool:
    return inspect.getfullargspec(inspect.unwrap(type(module).forward)).varkw is not None


def _eager_function(module: nn.Module) -> Any:
    forward = inspect.unwrap(type(module).forward)
    named = (forward.__globals__.get(name) for name in forward.__code__.co_names if "eager" in name)
    return next(filter(callable, named))


def _declared_traits(model: Any, module: Any) -> Traits:
    config = module.config
    if not hasattr(config, "hidden_size") or not isinstance(
        getattr(config, "num_attention_heads", None), int
    ):
        raise NotImplementedError(
            f"model is a {type(model).__name__}, whose attention's sizes cannot be found"
        )
    heads = config.num_attention_heads
    width = getattr(module, "head_dim", None) or getattr(module, "qk_head_dim", config.hidden_size // heads)
    may_rotate = any("rope" in name or "rotary" in name for name in config.to_dict())
    return Traits(
        heads=heads,
        head_width=width,
        value_width=width,
        token_width=config.hidden_size,
        causal=getattr(module, "is_causal", False),
        rotary=None if may_rotate else False,
        cap=getattr(module, "attn_logit_softcapping", None),
        has_sinks=getattr(module, "sinks", None) is not None,
        passes_keywords=_takes_keywords(module),
        scale=float(scale_of(getattr(module, "scaling", None), width)),
    )


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **keywords: Any
) -> tuple[Tensor, None]:
    return module._tacet_pass.attention(module, [query, key, value], attention_mask, keywords), None


register(_attention, "_trial")
