"""Carries a forward pass's tape to its backward pass, through a graph that may hold only tensors.

A *ticket* is a tensor of one byte. The Python object that owns that byte also holds the tape, and is found
again by the byte's address. So the tape lives exactly as long as PyTorch keeps the ticket, which lets
checkpointing free it. A copy of the ticket finds nothing, and the forward pass is then run again.
"""

import weakref

import torch
from torch import Tensor

from ._native import Tape


class _Owner(bytearray):
    tape: Tape | None
    call: object  # what the tape was recorded from


_owners: weakref.WeakValueDictionary[int, _Owner] = weakref.WeakValueDictionary()


def blank() -> Tensor:
    return torch.zeros(1, dtype=torch.uint8, device="cpu")


def issue(tape: Tape, call: object) -> Tensor:
    owner = _Owner(1)
    owner.tape = tape
    owner.call = call
    ticket = torch.frombuffer(owner, dtype=torch.uint8)
    _owners[ticket.data_ptr()] = owner
    return ticket


def redeem(ticket: Tensor, call: object) -> Tape | None:
    """The tape, if it was recorded from this call and has not been used yet."""
    owner = _owners.pop(ticket.data_ptr(), None)
    if owner is None:
        return None
    tape = owner.tape
    owner.tape = None
    return tape if owner.call == call else None
