"""What a variant means under one attention module of a trained model."""

import dataclasses

from ._catalogue import packed, parsed, unpacked
from ._native import Source


@dataclasses.dataclass(frozen=True)
class Traits:
    """What an attention module does by itself."""

    heads: int
    head_width: int
    value_width: int
    token_width: int | None  # None if its input is not one vector for each query
    causal: bool
    rotary: bool | None  # None if there was no telling
    cap: float | None = None  # the limit to which a tanh holds its scores
    has_sinks: bool = False
    makes_mask: bool = False  # it builds its own, as when it picks the best keys for each query
    has_other_keys: bool = False  # not just one for each token, as when some are compressed
    passes_keywords: bool = True  # it hands its keyword arguments on to the attention function
    scale: float = 1.0  # of its scores, over the usual 1/√D


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a module's calls are made. These are plain values, which torch.compile can read."""

    traits: Traits
    name: str  # the variant, as the config records it
    variant: str  # the variant as it runs, with the module's cap, sinks or scale
    formula: str
    reads_own_key: bool  # so the queries must line up with their keys
    reads_distance: bool  # so there must be no padding between tokens
    reads_hidden_past: bool  # by a filter, or by counting from the first token
    reads_places: bool
    reads_causal: bool
    filters_queries: bool
    filters_window: bool
    is_vector: bool = False  # it has a vector formula
    maps: int = 1
    needs_time: bool = False  # so that a formula's `rope` counts from the start of each text
    by_query: tuple[str, ...] = ()  # the token values that are read only at the queries, and need no cache
    reads_ids: bool = False
    # If any layer of the model reads another. `which` is 0, 1 or 2, for q, k or v.
    place: int | None = None  # among the layers
    borrows: tuple[tuple[str, int, int], ...] = ()  # a tensor's name, the lender's place, and which
    lends: tuple[int, ...] = ()


def plan_for(traits: Traits, name: str, formula: str) -> Plan:
    facts = parsed(name, formula)
    if facts.presence_floor is not None:
        raise ValueError(f"variant '{name}' has the part 'o', which changes a whole block; drop it")
    reads_hidden_past = facts.has_filter or facts.reads_places
    reads_distance = reads_hidden_past or facts.reads_lag or facts.has("rope") or facts.has("afa")
    reads_causal = facts.reads_causal or facts.has("fourier") or facts.maps == 0
    is_vector = facts.has_vector_formula
    reads_own_key = reads_distance or reads_causal or facts.reads_tokens or facts.has("xsa") or is_vector
    if reads_own_key and traits.has_other_keys:
        raise NotImplementedError(f"{name} needs one key for each token, but this model has other keys too")
    if facts.reads_tokens and (traits.token_width is None or not traits.passes_keywords):
        raise NotImplementedError(f"{name} reads the tokens, which this model's attention is not given")
    learned = facts.learned(traits.heads, traits.head_width, traits.value_width, 0)
    if is_vector and traits.rotary is not False:
        _refuse_rotated(traits, name, formula)
    return Plan(
        traits,
        name,
        *_with_own_softmax(traits, _with_own_scale(traits, name, formula), formula),
        reads_own_key=reads_own_key,
        reads_distance=reads_distance,
        reads_hidden_past=reads_hidden_past,
        reads_places=facts.reads_places,
        reads_causal=reads_causal,
        filters_queries=facts.filters_queries,
        filters_window=facts.has("fourier"),
        is_vector=is_vector,
        maps=facts.maps,
        needs_time=facts.vectors_use_rope,
        by_query=tuple(each.name for each in learned if each.is_only_at_query),
        reads_ids=any(each.source == Source.embedding for each in learned),
    )


def _refuse_rotated(traits: Traits, name: str, formula: str) -> None:
    """A formula part is defined on q and k before `rope`, and a model hands them over after it."""
    facts = parsed(name, formula)
    if facts.vectors_use_rope or facts.vectors_own_positions:
        cause = "brings its own positions"
    elif not facts.commutes_with_rope(traits.heads, traits.head_width, traits.value_width):
        cause = "works on q or k before `rope`"
    else:
        return
    if traits.rotary is None:
        raise NotImplementedError(
            f"{name} {cause}, but this model may rotate them, and could not be run to find out"
        )
    raise NotImplementedError(
        f"{name} {cause}, but this model has rotated q and k already, which cannot be undone"
    )


def resolved(traits: Traits, name: str, formula: str, trained: tuple[str, str] | None) -> str:
    """The name, less what the module does already. `trained` is the name and formula that it was saved with.

    A layer keeps the positions that it had in training, unless `rope` or `nope` says otherwise.
    """
    facts = parsed(name, formula)
    if traits.has_sinks and facts.has("sink"):
        name = name if facts.has("tau") else facts.without("per")  # `tau` has that option too
        return resolved(traits, "sm" + name.removeprefix("sink"), formula, trained)
    before = parsed(*trained) if trained else None
    if (
        before
        and before.has("rope")
        and not facts.has("nope")
        and not facts.has("afa")
        and not facts.replaces_rope
    ):
        words, *options = name.split(":")
        if before.sets("theta") and not facts.sets("theta"):
            options.append(f"theta={before.number('theta'):.15g}")
        return ":".join([words if facts.has("rope") else f"{words}_rope", *options])
    if not facts.has("rope") and not facts.has("nope"):
        return name
    if traits.rotary is None:
        raise NotImplementedError(
            f"{name} depends on whether this model rotates its keys, but it could not be run to find out"
        )
    if not traits.rotary:
        return name
    if facts.has("nope") or facts.sets("theta"):
        raise NotImplementedError(
            f"{name} would have to undo this model's rotation of its keys; drop that part"
        )
    return facts.without("rope")


def as_saved(name: str, formula: str) -> str:
    """A checkpoint runs as it was trained, even if it was saved before `fourier` needed `leak=allow`."""
    facts = parsed(name, formula)
    return f"{name}:leak=allow" if facts.has("fourier") and not facts.sets("leak") else name


def _with_own_scale(traits: Traits, name: str, formula: str) -> str:
    """Other variants get a scaled q. A vector formula reads q itself, so there the scale goes into `gain`."""
    facts = parsed(name, formula)
    if not facts.has_vector_formula or facts.maps == 0 or abs(traits.scale - 1) <= 1e-12:
        return name
    if not facts.takes_gain:
        raise NotImplementedError(
            f"{name} cannot keep this model's `scaling`, since its base reads no score s"
        )
    return f"{facts.without('gain')}:gain={facts.number('gain') * traits.scale!r}"


def _with_own_softmax(traits: Traits, name: str, formula: str) -> tuple[str, str]:
    """The variant and formula that keep a module's soft cap or sinks."""
    facts = parsed(name, formula)
    if traits.has_sinks:
        if facts.base != "sm" or traits.cap is not None:
            raise NotImplementedError(f"{name} cannot keep this model's sinks, `s_aux`; the base `sm` does")
        return "sink" + facts.without("per").removeprefix("sm") + ":per=head", formula
    if traits.cap is None or facts.maps == 0:
        return name, formula
    if facts.base == "softcap":
        has_default = facts.formula == parsed("softcap", "").formula and not facts.sets("c")
        return f"{name}:c={traits.cap}" if has_default else name, formula
    capped = f"({traits.cap} * tanh(s / {traits.cap}))"
    texts = unpacked(name, formula)
    if facts.base == "sm":
        name = "softcap" + name.removeprefix("sm")
        return name, packed(name, texts | {"softcap": f"softmax{capped}"})
    if not facts.reads_score:
        raise NotImplementedError(
            f"{name} cannot keep this model's `softcap`; use `sm` or a formula, or load it without a cap"
        )
    return name, packed(name, texts | {facts.base: facts.formula_with_score(capped)})
