"""Living in PyTorch's process: threads, forks, the GIL, and a GPU's stream and memory."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tacet
import torch
from support import assert_same, run_python, with_gradients
from tacet._arguments import Options


def test_it_uses_pytorchs_threads_and_starts_none(tmp_path):
    run_python(
        tmp_path,
        """
        import pathlib, tacet, torch

        def running_times():
            threads = pathlib.Path("/proc/self/task").iterdir()
            return {thread: int((thread / "stat").read_text().split()[13]) for thread in threads}

        x = torch.ones(4, 4, 1024, 32)
        for count in (1, 3):
            torch.set_num_threads(count)
            torch.ones(2**22).exp_()  # PyTorch starts its team
            tacet.attention(x[:1, :1, :1], x[:1, :1, :1], x[:1, :1, :1])
            before = running_times()
            for _ in range(1000):  # with fewer cores than threads, one may wait long for its share
                tacet.attention(x, x, x)
                after = running_times()
                assert after.keys() == before.keys()
                spent = [after[thread] - before[thread] for thread in after]
                working = sum(ticks >= 5 for ticks in spent)
                if working >= count and sum(spent) >= 40:
                    break
            assert working == count, spent
            assert torch.get_num_threads() == count
        """,
    )


def test_it_survives_forks(tmp_path):
    run_python(
        tmp_path,
        """
        import os, torch, tacet

        torch.set_num_threads(2)
        x = torch.randn(2, 4, 200, 16)
        y = tacet.attention(x, x, x, "alibi")

        def attended(_):
            return tacet.attention(x, x, x, "alibi")

        forking = {"num_workers": 2, "multiprocessing_context": "fork"}
        for found in torch.utils.data.DataLoader(range(4), collate_fn=attended, **forking):
            assert torch.equal(found, y) and torch.equal(attended(None), y)
        if os.fork() == 0:  # with two threads still, on which PyTorch's own ops would hang
            found = attended(None)
            torch.set_num_threads(1)
            os._exit(not torch.equal(found, y))
        assert os.wait()[1] == 0
        """,
    )


def test_it_releases_the_gil():
    x = torch.ones(4, 4, 1024, 32)
    go, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and has_run.set())
    native, arrays = tacet._native, {name: torch.utils.dlpack.to_dlpack(x) for name in "qkv"}
    y, settings = torch.utils.dlpack.to_dlpack(x.clone()), Options("sm", "", True, 0, 0.0, False).settings()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, the other thread runs only if this one lets go
    try:
        other.start()
        go.set()
        native.Tape(y, native.Variant("sm", {}), arrays, [], settings, native.Host(1, 0))
        assert has_run.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_calls_from_several_threads_equal_calls_from_one(qkv):
    def results(name):
        return with_gradients(tacet.attention(*qkv, name), qkv)

    names = [name for n in range(20) for name in ("sm", "pn_fir", "entmax", f"softcap:c={n + 1.5}")]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(results, names))
    for name, each in zip(names, found, strict=True):
        assert_same(each, results(name))


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("it needs --device cuda")


def test_it_queues_on_the_current_stream(gpu, qkv):
    expected = with_gradients(tacet.attention(*qkv), qkv)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tacet.attention(*qkv)  # the first call on a stream may wait for it
        late = [torch.zeros_like(x) for x in qkv]
        torch.cuda._sleep(10**9)
        for copy, x in zip(late, qkv, strict=True):
            copy.copy_(x.detach()).requires_grad_()
        assert_same(with_gradients(tacet.attention(*late), late), expected)


def test_its_scratch_memory_comes_from_pytorchs_allocator(gpu, qkv):
    tacet.attention(*qkv)
    before = torch.cuda.memory_allocated()
    y = tacet.attention(*qkv)
    assert torch.cuda.memory_allocated() - before >= 2 * y.nbytes  # the tape's y, beside the result
    del y
    assert torch.cuda.memory_allocated() == before


def test_a_second_card_gives_what_the_first_gives(gpu, qkv):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one card")
    expected = tacet.attention(*qkv)
    assert_same([tacet.attention(*(x.to("cuda:1") for x in qkv)).to(expected.device)], [expected])
