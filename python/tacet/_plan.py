"""What a variant means under one attention module of a trained model."""

import dataclasses
import re

from ._catalogue import parsed


@dataclasses.dataclass(frozen=True)
class Traits:
    """What an attention module does by itself."""

    heads: int
    head_width: int
    value_width: int
    token_width: int | None  # None if its input is not one vector for each query
    causal: bool
    rotary: bool | None  # None if there was no telling
    cap: float | None = None  # of its scores, by a tanh
    has_sinks: bool = False
    makes_mask: bool = False  # as one does that picks the best keys for each query
    has_other_keys: bool = False  # than its tokens', such as compressed ones
    passes_keywords: bool = True  # on to the attention function


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a module's calls are made. These are plain values, which torch.compile can read."""

    traits: Traits
    name: str  # the variant, as the config records it
    variant: str  # and as it runs, with the module's cap or sinks
    formula: str
    reads_own_key: bool  # so the queries must line up with their keys
    reads_distance: bool  # so there must be no padding between tokens
    reads_hidden_past: bool  # by a filter, or by counting from the first token
    reads_places: bool
    reads_causal: bool
    filters_queries: bool
    filters_window: bool


def plan_for(traits: Traits, name: str, formula: str) -> Plan:
    facts = parsed(name, formula)
    if facts.presence_floor is not None:
        raise ValueError(f"variant '{name}' has the part 'o', which changes a whole block; drop it")
    words = set(re.findall(r"\w+", _without_comments(formula)))
    reads_hidden_past = facts.has_filter or facts.reads_places
    reads_distance = reads_hidden_past or "lag" in words or facts.has("rope") or facts.has("afa")
    reads_causal = "causal" in words or facts.has("fourier")
    reads_own_key = reads_distance or reads_causal or "token" in words or facts.has("xsa")
    if reads_own_key and traits.has_other_keys:
        raise NotImplementedError(f"{name} needs one key for each token, but this model has other keys too")
    if "token" in words and (traits.token_width is None or not traits.passes_keywords):
        raise NotImplementedError(f"{name} reads the tokens, which this model's attention is not given")
    return Plan(
        traits,
        name,
        *_with_own_softmax(traits, name, formula),
        reads_own_key=reads_own_key,
        reads_distance=reads_distance,
        reads_hidden_past=reads_hidden_past,
        reads_places=facts.reads_places,
        reads_causal=reads_causal,
        filters_queries=facts.filters_queries,
        filters_window=facts.has("fourier"),
    )


def resolved(traits: Traits, name: str, formula: str, trained: str) -> str:
    """The name, less what the module does already. `trained` is the name that it was saved under, if any."""
    if traits.has_sinks and parsed(name, formula).has("sink"):
        name = "sm" + name.removeprefix("sink")
        name = name if parsed(name.split(":")[0], "").has("tau") else re.sub(r":per=\w+", "", name)
    return _with_positions(traits, name, formula, trained)


def _with_positions(traits: Traits, name: str, formula: str, trained: str) -> str:
    """A layer keeps the positions that it had in training, unless `rope` or `nope` says otherwise."""
    facts = parsed(name, formula)
    if "rope" in re.split("[_:]", trained) and not facts.has("nope") and not facts.has("afa"):
        words, *options = name.split(":")
        theta = [] if _has_option(name, "theta") else re.findall("theta=[^:]*", trained)
        return ":".join([words if facts.has("rope") else f"{words}_rope", *options, *theta])
    if not facts.has("rope") and not facts.has("nope"):
        return name
    if traits.rotary is None:
        raise NotImplementedError(
            f"{name} depends on whether this model rotates its keys, but it could not be run to find out"
        )
    if not traits.rotary:
        return name
    if facts.has("nope") or _has_option(name, "theta"):
        raise NotImplementedError(
            f"{name} would have to undo this model's rotation of its keys; drop that part"
        )
    return facts.without("rope")


def as_saved(name: str, formula: str) -> str:
    """A checkpoint runs as it was trained, though one may be older than the option `leak`."""
    needs_word = parsed(name, formula).has("fourier") and not _has_option(name, "leak")
    return f"{name}:leak=allow" if needs_word else name


def _with_own_softmax(traits: Traits, name: str, formula: str) -> tuple[str, str]:
    """The variant and formula that keep a module's soft cap or sinks."""
    base = re.split("[_:]", name)[0]
    rest = name.removeprefix(base)
    if traits.has_sinks:
        if base != "sm" or traits.cap is not None:
            raise NotImplementedError(f"{name} cannot keep this model's sinks, `s_aux`; the base `sm` does")
        return "sink" + re.sub(r":per=\w+", "", rest) + ":per=head", ""
    if traits.cap is None:
        return name, formula
    if base == "softcap":
        has_default = formula == parsed(base, "").formula and not _has_option(name, "c")
        return f"{name}:c={traits.cap}" if has_default else name, formula
    capped = f"({traits.cap} * tanh(s / {traits.cap}))"
    if base == "sm":
        return f"softcap{rest}", f"softmax{capped}"
    text, uses = re.subn(r"\bs\b", capped, _without_comments(formula))
    if not uses:
        raise NotImplementedError(
            f"{name} cannot keep this model's `softcap`; use `sm` or a formula, or load it without a cap"
        )
    return name, text


def _has_option(name: str, option: str) -> bool:
    return f":{option}=" in name


def _without_comments(formula: str) -> str:
    return re.sub("#.*", "", formula)
