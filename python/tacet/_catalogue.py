"""Variants by name, and the formulas that `define` has named."""

import functools

from . import _native

# Formulas are kept here, and each call carries the text of its own. So a compiled graph notices a new
# definition, and a backward pass or a layer keeps the old one.
_formulas: dict[str, str] = {}


def define(name: str, formula: str) -> None:
    """From now on a variant may begin with `name`, which has only letters and digits.

    It hides a bundled formula or an earlier one of that name. Layers that exist keep theirs.
    """
    for argument, value in (("name", name), ("formula", formula)):
        if not isinstance(value, str):
            raise TypeError(f"{argument} must be a str, not {type(value).__name__}")
    text = _native.checked_formula(name, formula)
    if _formulas.get(name, text) != text:
        parsed.cache_clear()  # it would keep the old formula, and all that was compiled from it
    _formulas[name] = text


def defined_formula(variant: str) -> str:
    """The text that `define` gave to the variant's base, or nothing."""
    if not isinstance(variant, str):
        raise TypeError(f"variant must be a name such as 'pn_fir_tau', not a {type(variant).__name__}")
    return _formulas.get(variant.split(":")[0].split("_")[0], "")


@functools.lru_cache(maxsize=1024)
def parsed(variant: str, formula: str) -> _native.Variant:
    return _native.Variant(variant, formula)
