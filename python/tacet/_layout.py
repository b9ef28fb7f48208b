"""Puts a call's tokens where the operator expects them, or refuses its mask.

The operator lines the last query up with the last key, and counts every key as a place. But a static cache
has empty room after the queries, and a batch may have padding between its tokens. So both are moved to the
front, where they are ordinary left padding.
"""

from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from ._op import define_op
from ._plan import Plan


class Layout(NamedTuple):
    keys: Tensor  # [B, Tk]: the index of the key that goes to each place
    queries: Tensor  # [B, Tq]: the same
    mask: Tensor  # in the new order
    segment: Tensor  # [B, Tk], in the new order: the padding, and then each document
    left_padding: Tensor  # [B]: how much there was before anything moved
    seen: Tensor  # [B, Tk]: each key's place among all the tokens read, or -1 if no query saw it


def arrange(
    plan: Plan, mask: Tensor, tokens: Tensor, left_padding: Tensor | None, seen: Tensor | None, causal: bool
) -> Layout:
    """`mask` is [B, ·, Tq, Tk]. `tokens` counts those read. `left_padding` and `seen` are the cache's."""
    needs = (plan.reads_distance, plan.reads_hidden_past, plan.filters_window, plan.traits.makes_mask, causal)
    return Layout(*torch.ops.tacet.arrange.default(mask, tokens, left_padding, seen, plan.name, *needs))


def reordered(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """x has the batch first, and `order` is [B, T]."""
    shape = [1] * x.ndim
    shape[0], shape[axis] = order.shape
    sizes = [order.shape[0], *x.shape[1:]]
    sizes[axis] = order.shape[1]
    return x.expand(sizes).gather(axis, order.view(shape).expand(sizes))


def _arrange(
    mask: Tensor,
    tokens: Tensor,
    known_left_padding: Tensor | None,
    seen_before: Tensor | None,
    variant: str,
    reads_distance: bool,
    reads_hidden_past: bool,
    filters_window: bool,
    makes_mask: bool,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    def refuse(cause: str) -> NoReturn:
        raise NotImplementedError(f"{variant} {cause}")

    # Find the queries' own keys. Those before `past` were cached, and those from `end` on are empty room.
    query_count, key_count = mask.shape[2:]
    end = min(int(tokens), key_count)
    past = end - query_count
    is_seen = mask.any(2).any(1)
    if past < 0 or is_seen[:, end:].any():
        refuse("must know each query's own key, but the mask shows keys after the last query's")
    if reads_hidden_past and int(tokens) > key_count:
        refuse("looks beyond the cache's sliding window; pass use_cache=False")
    if causal and mask.triu(past + 1).any():
        refuse("depends on being causal, but the mask shows a query later keys")
    left_padding = (is_seen[:, :end].cumsum(1) == 0).sum(1)
    if reads_hidden_past and not _is_same_padding(left_padding, known_left_padding, past):
        refuse("looks beyond a sliding window, where the mask now hides cached keys; pass use_cache=False")

    # Move the keys and queries that are no tokens to the front. The others stay in their order.
    place = torch.arange(key_count, device=mask.device)
    in_text = place + int(tokens) - end  # a sliding cache has dropped the first keys
    if (
        reads_distance
        and seen_before is not None
        and _hides_a_token(is_seen[:, :past], in_text[:past], seen_before)
    ):
        refuse("counts places, but the mask now hides cached keys that later ones saw, which are no padding")
    stays = (place < end).expand_as(is_seen)
    if reads_distance:
        is_right_padding = (is_seen.flip(1).cumsum(1).flip(1) == 0) & (place >= past)
        stays = stays & (is_seen | is_right_padding)
    if makes_mask and (stays.sum(1) + left_padding < end).any():
        refuse(
            "counts places, but this model picks its keys, so one that it skips cannot be told from padding"
        )
    keys = stays.argsort(dim=1, stable=True)
    query_stays, queries = stays[:, past:end].sort(dim=1, stable=True)
    arranged = mask if (keys == place).all() else reordered(reordered(mask, keys, 3), queries, 2)
    arranged = (arranged & query_stays[:, None, :, None]).contiguous()

    # Find the documents. One starts at each query that sees no earlier key.
    segment = stays.gather(1, keys).long()
    if reads_distance:
        seen = arranged.view(torch.uint8)
        count = seen.sum(3, dtype=torch.int32)
        first = seen.argmax(3)
        last = key_count - 1 - seen.flip(3).argmax(3)
        is_empty = count == 0
        if (~is_empty & (last - first + 1 != count)).any():
            refuse(
                "counts places, but the mask has gaps that differ by query, as a tree's does; use a row each"
            )
        own = place[-query_count:]
        starts_document = query_stays & (is_empty | (first >= own)).any(1)
        segment[:, -query_count:] += starts_document.cumsum(1)
        document = segment[:, None, -query_count:]
        by_head = segment[:, None].expand(-1, mask.shape[1], -1)
        is_within = (by_head.gather(2, first) == document) & (by_head.gather(2, last) == document)
        if reads_hidden_past and not (is_empty | is_within).all():
            refuse("needs one order of tokens, but the mask joins texts that do not see each other")
    if filters_window and not (is_seen.all() and (segment == segment[:, :1]).all()):
        refuse("filters the whole window, so padding and packed documents would change it; pass neither")
    return keys, queries, arranged, segment, left_padding, torch.where(is_seen, in_text, -1)


def _fake_arrange(mask: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    batch, _heads, query_count, key_count = mask.shape
    keys, segment, seen = (mask.new_empty(batch, key_count, dtype=torch.int64) for _ in range(3))
    queries = keys.new_empty(batch, query_count)
    return keys, queries, mask.new_empty(mask.shape), segment, keys.new_empty(batch), seen


def _hides_a_token(is_seen: Tensor, places: Tensor, seen_before: Tensor) -> bool:
    """Whether the last call saw a key that is now a gap between cached keys.

    The last cached keys are no gap: a chat's next turn hides the padding that `generate` wrote and read.
    """
    is_gap = ~is_seen & (is_seen.cumsum(1) > 0) & (is_seen.flip(1).cumsum(1).flip(1) > 0)
    seen_before = seen_before.to(places.device)
    for row in is_gap.any(1).nonzero().flatten().tolist():
        sources = seen_before[row : row + 1] if len(seen_before) == len(is_gap) else seen_before
        if all(torch.isin(places[is_gap[row]], source).any() for source in sources):
            return True
    return False


def _is_same_padding(found: Tensor, known: Tensor | None, past: int) -> bool:
    """In decoding, keys that have left a window look like left padding. But true padding does not grow."""
    found = found.clamp(max=past)
    known = torch.zeros_like(found) if known is None else known.to(found.device).clamp(max=past)
    is_known = found == known if found.shape == known.shape else torch.isin(found, known)
    return bool((is_known | (found == 0)).all())


# It is an op so that a compiled model can look at the mask's values, and refuse them.
define_op("arrange", torch.library.infer_schema(_arrange, mutates_args=()), _arrange, _fake_arrange)
