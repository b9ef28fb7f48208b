"""The tests of the Python package. They need it built, and PyTorch: `.ci/run python` does both.

With `--device cuda` their tensors are on the GPU.
"""

import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `.ci/run`")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def qkv(device):
    """Four query heads on two key heads, and a length past the edge of a tile."""
    return [torch.randn(2, heads, 70, 16, device=device, requires_grad=True) for heads in (4, 2, 2)]


@pytest.fixture
def tau(device):
    return torch.tensor([0.1], device=device, requires_grad=True)


@pytest.fixture
def forward_passes(monkeypatch):
    """A list that grows by one with each forward pass of the library."""
    from tacet import _native

    passes, tape = [], _native.Tape
    monkeypatch.setattr(_native, "Tape", lambda *arguments: passes.append(None) or tape(*arguments))
    return passes
