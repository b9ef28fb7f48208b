"""What a patched model's layers share in one forward pass: the ids, and what `first` and `previous` read.

It travels as a keyword from the model down to its attention. So a checkpointed layer finds its own pass's
again when it is recomputed, whatever has run since.
"""

import dataclasses
import inspect
from typing import Any

import torch
from torch import Tensor

from ._layer import Attention
from ._plan import Plan


class Shared:
    """It is no dict or dataclass, which libraries that move a layer's arguments would copy."""

    def __init__(self, ids: Any) -> None:
        self.ids = ids
        self.has_gradients = torch.is_grad_enabled()
        self.lent: dict[tuple[int, int], Tensor] = {}  # by the layer's place, and 0, 1 or 2 for q, k or v
        self.layers_run = 0
        self.has_ended = False


def connected(part: Any, plans: list[Plan], layers: list[Attention]) -> list[Plan]:
    """The plans, with what each layer borrows and lends."""
    borrows = [
        tuple(
            (name, 0 if source == "first" else max(place - 1, 0), which)
            for name, source, which in layer._borrowed
        )
        for place, layer in enumerate(layers)
    ]
    for plan, loans in zip(plans, borrows, strict=True):
        if (loans or plan.reads_ids) and not inspect.getfullargspec(inspect.unwrap(type(part).forward)).varkw:
            raise _not_passed_on(plan)
        for _, lender, which in loans:
            _check_lender(plan, plans[lender], which)
    if not any(borrows):
        return plans
    borrows[0] = ()  # it reads its own
    lent = sorted({(lender, which) for loans in borrows for _, lender, which in loans})
    return [
        dataclasses.replace(
            plan,
            place=place,
            borrows=borrows[place],
            lends=tuple(which for lender, which in lent if lender == place),
        )
        for place, plan in enumerate(plans)
    ]


def _check_lender(plan: Plan, lender: Plan, which: int) -> None:
    if which < 2 and lender.traits.rotary is not False:
        raise NotImplementedError(
            f"{plan.name} reads another layer's q or k before `rope`, but this model rotates them first"
        )
    ours, theirs = (
        (x.heads, x.head_width, x.value_width, x.has_other_keys) for x in (plan.traits, lender.traits)
    )
    if ours != theirs:
        raise NotImplementedError(f"{plan.name} reads another layer, whose heads differ from its own")


def install(part: Any, plans: list[Plan]) -> None:
    is_needed = any(plan.reads_ids or plan.place is not None for plan in plans)
    if is_needed and "_tacet_shares" not in vars(part):
        part.register_forward_pre_hook(_begin, with_kwargs=True)
        part.register_forward_hook(_end, with_kwargs=True)
    if is_needed or "_tacet_shares" in vars(part):
        part._tacet_shares = is_needed


# Pickled models refer to these two hooks by name.


def _begin(part: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not part._tacet_shares:
        return None
    return args, kwargs | {"tacet_shared": Shared(args[0] if args else kwargs.get("input_ids"))}


def _end(part: Any, args: object, kwargs: dict[str, Any], output: object) -> None:
    """Breaks a cycle that Python cannot free: a checkpoint holds the lent tensors, whose graph holds it."""
    shared = kwargs.get("tacet_shared")
    if shared is None:
        return
    shared.has_ended = True
    if not torch.compiler.is_compiling():
        shared.lent = {key: x.detach().requires_grad_(x.requires_grad) for key, x in shared.lent.items()}


def ids_for(module: Any, shared: Shared | None, tokens: Tensor) -> Tensor | None:
    """The ids of the module's tokens, if its formula reads an embedding."""
    plan = module._tacet_plan
    if not plan.reads_ids:
        return None
    if shared is None:
        raise _not_passed_on(plan)
    if not isinstance(shared.ids, Tensor) or shared.ids.shape != tokens.shape[:2]:
        raise NotImplementedError(
            f"{plan.name} reads an embedding of each token's id, so it needs `input_ids`"
        )
    if module.config.vocab_size != module.tacet._vocab_size:
        raise NotImplementedError(
            f"{plan.name} has a table of the old vocabulary; resize the model before patching"
        )
    return shared.ids.to(tokens.device)


def exchange(plan: Plan, shared: Shared | None, qkv: tuple[Tensor, Tensor, Tensor]) -> dict[str, Tensor]:
    """Lends what later layers will read of this one, and returns what it reads of earlier ones."""
    if plan.place is None:
        return {}
    if shared is None:
        raise _not_passed_on(plan)
    if not shared.has_ended:  # else a checkpoint is recomputing the layer
        if shared.layers_run != plan.place:
            raise NotImplementedError("`first` and `previous` need every layer to run once, and in order")
        if shared.has_gradients != torch.is_grad_enabled():
            raise NotImplementedError(
                "reentrant checkpointing would lose the gradients of `first` and `previous`; pass "
                "gradient_checkpointing_kwargs={'use_reentrant': False}"
            )
        shared.layers_run += 1
        for which in plan.lends:
            shared.lent[plan.place, which] = qkv[which]
    borrowed = {}
    for name, lender, which in plan.borrows:
        borrowed[name] = shared.lent[lender, which].to(qkv[which].device)
        if borrowed[name].shape[2] != qkv[which].shape[2]:
            raise NotImplementedError(
                f"{plan.name} reads another layer, which caches other tokens; pass use_cache=False"
            )
    return borrowed


def _not_passed_on(plan: Plan) -> NotImplementedError:
    return NotImplementedError(
        f"{plan.name} shares the ids or vectors between layers, but this model hands its layers no keywords"
    )
