"""Lends the library PyTorch's threads, and on a GPU its stream and its memory."""

import ctypes
import os
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native

Result = TypeVar("Result")


def _find_team() -> int:
    """The address of GOMP_parallel in PyTorch's OpenMP runtime. A process may hold several runtimes."""
    try:
        entry = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD).GOMP_parallel
    except (OSError, AttributeError):  # the library then uses threads of its own
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


_TEAM = _find_team()


def hosted(x: Tensor, work: Callable[..., Result], *arguments: object) -> Result:
    """Calls `work` with these arguments, and then a Host for the device of x."""
    host = _native.Host(torch.get_num_threads(), _TEAM)
    if not x.is_cuda:
        return work(*arguments, host)
    if not _native.has_cuda:
        raise ValueError(
            f"q is on {x.device}, but this tacet has no CUDA; install it again with TACET_CUDA=1"
        )
    with torch.cuda.device(x.device):
        if torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("tacet.attention cannot be captured in a CUDA graph")
        return work(*arguments, host.on_gpu(x.device.index, torch.cuda.current_stream().cuda_stream, _lend))


def _lend(size: int) -> object:
    """On the current device and stream."""
    return to_dlpack(torch.empty(size, dtype=torch.uint8, device="cuda"))
