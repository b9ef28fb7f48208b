"""Calls on NumPy's arrays."""

import attention as oracle
import pytest
import tacet
import torch
from support import assert_same, run_python

np = pytest.importorskip("numpy")


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), (">f8", 1e-12), ("f4", 1e-5), ("f2", 1e-3)])
def test_strided_arrays_of_each_type_match_the_oracle(dtype, tolerance):
    random = np.random.default_rng(0)
    q, k, v = random.normal(size=(3, 2, 4, 50, 8)).astype(dtype)
    k, v = k[:, ::-2, ::-1], np.broadcast_to(v[:1, :2, :, ::-1], (2, 2, 50, 8))
    mask, time = random.random((2, 1, 50)) > 0.2, np.arange(100, dtype=np.int16).reshape(2, 50) * 3
    y = tacet.attention(q, k, v, "pn_fir_rope_tau", tau=0.25, mask=mask, time=time)
    assert y.dtype.type == q.dtype.type
    x = {n: torch.tensor(a.astype("f8").copy()) for n, a in {"q": q, "k": k, "v": v, "time": time}.items()}
    true = oracle.attend("pn_fir_rope_tau", x | {"tau": torch.tensor([0.25]), "mask": torch.tensor(mask)})
    assert_same([torch.tensor(y)], [true], tolerance)


def test_equal_scores_give_even_weights_and_dropout_follows_numpys_seed():
    q, v = np.zeros((1, 1, 4, 4)), np.eye(4)[None, None]
    assert np.allclose(tacet.weights(q, q)[0, 0], np.tri(4) / np.arange(1, 5)[:, None])
    np.random.seed(1)
    first, second = (tacet.attention(q, q, v, causal=False, dropout=0.5) for _ in range(2))
    np.random.seed(1)
    assert np.array_equal(tacet.attention(q, q, v, causal=False, dropout=0.5), first)
    assert not np.array_equal(second, first)


def test_mixed_or_wrong_types_are_refused():
    x = np.ones((1, 2, 3, 4))
    with pytest.raises(TypeError, match="^k must be a plain numpy.ndarray, not Tensor"):
        tacet.attention(x, torch.tensor(x), x)
    with pytest.raises(TypeError, match="^v must be a torch.Tensor, not ndarray"):
        tacet.attention(torch.tensor(x), torch.tensor(x), x)
    with pytest.raises(TypeError, match="^v holds float32"):
        tacet.attention(x, x, x.astype("f4"))
    with pytest.raises(TypeError, match="^q holds complex128"):
        tacet.attention(x + 0j, x, x)
    with pytest.raises(TypeError, match="^mask holds float64"):
        tacet.attention(x, x, x, mask=np.zeros((3, 3)))


def test_it_needs_no_pytorch_and_survives_a_fork(tmp_path):
    run_python(
        tmp_path,
        """
        import os, sys
        sys.modules["torch"] = None
        import numpy as np, tacet

        x = np.random.default_rng(0).normal(size=(2, 4, 200, 16))
        y = tacet.attention(x, x, x, "alibi")
        if os.fork() == 0:
            sys.exit(not np.array_equal(tacet.attention(x, x, x, "alibi"), y))
        assert os.wait()[1] == 0
        """,
    )
