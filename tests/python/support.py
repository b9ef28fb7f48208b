"""What several test files share."""

import subprocess
import sys
import textwrap

import torch


def with_gradients(y, leaves):
    """y, and the leaves' gradients under an upstream gradient that is random but always the same."""
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def assert_same(found, expected, tolerance=0.0):
    """Each tensor is within this relative error in norm, which zeros never are."""
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert theirs.norm() > 0
        assert (ours.double() - theirs.double()).norm() <= tolerance * theirs.double().norm()


def run_python(folder, script):
    """In a process of its own. Returns what it printed."""
    (folder / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
