"""Carries a forward pass's tape to its backward pass, through a graph that may hold only tensors.

A *ticket* is a byte whose memory owns the tape, which is found again by the byte's address. So the tape lives
exactly as long as PyTorch keeps the ticket, and a copy of the ticket finds nothing.
"""

import weakref

import torch
from torch import Tensor

from ._passes import Kept


class _Owner(bytearray):
    kept: Kept | None


_owners: weakref.WeakValueDictionary[int, _Owner] = weakref.WeakValueDictionary()


def blank() -> Tensor:
    return torch.zeros(1, dtype=torch.uint8, device="cpu")


def issue(kept: Kept) -> Tensor:
    owner = _Owner(1)
    owner.kept = kept
    ticket = torch.frombuffer(owner, dtype=torch.uint8)
    _owners[ticket.data_ptr()] = owner
    return ticket


def redeem(ticket: Tensor) -> Kept | None:
    """Only once."""
    owner = _owners.pop(ticket.data_ptr(), None)
    if owner is None:
        return None
    kept = owner.kept
    owner.kept = None
    return kept
