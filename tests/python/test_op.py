"""tacet.attention as an op of PyTorch's."""

import weakref

import pytest
import tacet
import torch
import torch.nn.functional as F
from support import assert_same, run_python, with_gradients
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


def headline(q, k, v, tau, **options):
    return tacet.attention(q, k, v, "pn_fir_tau", tau=tau, **options)


class OurCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "tacet":
            self.calls.append((op, arguments))
        return op(*arguments, **(keywords or {}))


def test_sm_is_pytorchs_attention(qkv):
    q, k, v = qkv
    theirs = F.scaled_dot_product_attention(q, *(x.repeat_interleave(2, 1) for x in (k, v)), is_causal=True)
    assert_same(with_gradients(tacet.attention(*qkv), qkv), with_gradients(theirs, qkv), 1e-5)


@pytest.mark.parametrize("case", ["plain", "dropout", "masked", "narrow values"])
def test_the_ops_pass_pytorchs_opcheck(case, qkv, tau, device):
    q, k, v = qkv
    options = {"dropout": 0.2} if case == "dropout" else {}
    if case == "masked":
        options["mask"] = torch.rand(2, 1, 70, device=device) > 0.2
        options["score_bias"] = torch.randn(70, 70, device=device, requires_grad=True)
    if case == "narrow values":
        v = torch.randn(2, 70, 2, 6, device=device).transpose(1, 2).requires_grad_()
    with OurCalls() as seen:
        headline(q, k, v, tau, **options).square().sum().backward()
        tacet.weights(q, k, "pn_tau", tau=tau)
    forward, backward, weights = seen.calls
    assert [op.name() for op, _ in seen.calls] == [
        f"tacet::{n}" for n in ("attention_forward", "attention_backward", "weights")
    ]
    torch.library.opcheck(torch.ops.tacet.attention.default, forward[1])
    torch.library.opcheck(*weights)
    op, (dy, ticket, inputs, *rest) = backward
    torch.library.opcheck(op, (dy.detach(), ticket, [x.detach() for x in inputs], *rest))


def test_the_profiler_lists_both_passes(qkv):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tacet.attention(*qkv).sum().backward()
    assert {"tacet::attention", "tacet::attention_backward"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_whole_and_runs_forward_once(dynamic, tau, device, forward_passes):
    def model(packed):
        q, k, v = packed.sin().unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return headline(2 * q, k, v, tau, window=20).transpose(1, 2).flatten(2).cos()

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic)
    for length in (30, 45):
        packed = torch.randn(3, length, 48, device=device, requires_grad=True)
        expected = with_gradients(model(packed), [packed, tau])
        forward_passes.clear()
        assert_same(with_gradients(compiled(packed), [packed, tau]), expected, 1e-4)
        assert len(forward_passes) == 1


def test_the_first_call_may_be_compiled_and_under_autocast(tmp_path):
    run_python(
        tmp_path,
        """
        import tacet, torch

        def model(x):
            with torch.autocast("cpu", torch.bfloat16):
                return tacet.attention(x, x, x, "pn_fir_tau", tau=0.1)

        x = torch.randn(2, 2, 9, 8)
        y = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
        assert y.dtype == torch.bfloat16 and torch.equal(y, model(x))
        """,
    )


def test_a_compiled_graph_follows_a_new_definition_and_draws_new_dropout(qkv):
    compiled = torch.compile(
        lambda p: tacet.attention(*qkv, "changing", dropout=p), fullgraph=True, backend="aot_eager"
    )
    tacet.define("changing", "softmax(s)")
    first = compiled(0.0)
    tacet.define("changing", "2 * softmax(s)")
    assert_same([compiled(0.0)], [2 * first], 1e-6)
    assert not torch.equal(compiled(0.5), compiled(0.5))


def test_backward_keeps_the_definition_of_its_forward(qkv):
    tacet.define("changing", "softmax(s)")
    y = tacet.attention(*qkv, "changing")
    y.sum().backward(retain_graph=True)
    tacet.define("changing", "relu(s)")
    assert_same(with_gradients(y, qkv), with_gradients(tacet.attention(*qkv), qkv), 1e-5)


def test_an_exported_graph_gives_the_same_result_and_gradients(qkv):
    layer = tacet.Attention("pn_fir_tau", 4, 16).to(qkv[0].device)
    exported = torch.export.export(layer, tuple(qkv)).module()
    assert_same(with_gradients(exported(*qkv), qkv), with_gradients(layer(*qkv), qkv))


def test_meta_tensors_give_a_shape():
    q, v = torch.empty(2, 4, 5, 8, device="meta"), torch.empty(2, 4, 5, 6, device="meta")
    assert tacet.attention(q, q, v).shape == (2, 4, 5, 6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_equals_casting_by_hand(dtype, qkv, tau, device):
    q, k, v = qkv
    with torch.autocast(device, dtype):
        y = headline(q, k, v.to(dtype), tau)
        assert headline(q.double(), k.double(), v.double(), tau).dtype == torch.float64
    assert y.dtype == dtype
    by_hand = headline(q.to(dtype), k.to(dtype), v.to(dtype), tau)
    assert_same(with_gradients(y, [*qkv, tau]), with_gradients(by_hand, [*qkv, tau]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_only_float16_lets_the_products_be_float16(dtype, qkv, device):
    with OurCalls() as seen:
        tacet.attention(*(x.to(dtype) for x in qkv))
    ((_, arguments),) = seen.calls
    assert arguments[-1] == (dtype == torch.float16)


def test_float16_warns_if_its_kernels_are_missing(qkv, monkeypatch):
    monkeypatch.setattr(tacet._native, "take_f16_failure", lambda: "NVRTC was not found")
    with pytest.warns(UserWarning, match="float32 kernels: NVRTC was not found"):
        tacet.attention(*(x.half() for x in qkv))


VIEWS = {
    "packed": lambda x: x.view(2, 40, 3, 4, 8).permute(2, 0, 3, 1, 4),
    "every other token": lambda x: x.view(3, 2, 4, 40, 8)[:, :, :, 1::2],
    "every other column": lambda x: x.view(3, 2, 4, 20, 16)[..., ::2],
    "columns first": lambda x: x.view(3, 2, 4, 8, 40).mT,
    "off alignment": lambda x: x[1:].narrow(0, 0, 3 * 2 * 4 * 39 * 8).view(3, 2, 4, 39, 8),
    "repeated": lambda x: x.view(3, 1, 1, 320, 8).expand(3, 2, 4, 320, 8),
    "negated lazily": lambda x: torch.view_as_complex(x.view(3, 2, 4, 20, 8, 2)).conj().imag,
}


@pytest.mark.parametrize("name", ["sm", "pn_fir_rope_xsa", "rela", "softcap"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_give_what_their_copies_give(view, name, device):
    x = torch.randn(2 * 40 * 3 * 4 * 8, device=device, requires_grad=True)
    copies = [each.resolve_neg().contiguous() for each in VIEWS[view](x)]
    expected = with_gradients(tacet.attention(*copies, name), [x])
    assert_same(with_gradients(tacet.attention(*VIEWS[view](x), name), [x]), expected, 1e-5)


def test_views_are_read_in_place_and_heads_merge_without_a_copy(device):
    q, k, v = VIEWS["packed"](torch.randn(2 * 40 * 3 * 4 * 8, device=device))
    with OurCalls() as seen:
        y = tacet.attention(q, k, v)
    assert [x.data_ptr() for x in seen.calls[0][1][0]] == [x.data_ptr() for x in (q, k, v)]
    assert y.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(
    "name", ["sm", "sm_xsa", "rela", "afa:output=innovation", "afa:form=recursive", "gated"]
)
def test_a_broadcast_upstream_gradient_equals_a_dense_one(name, qkv, device):
    layer, x = tacet.Attention(name, 4, 16).to(device), torch.randn(2, 70, 64, device=device)
    y = layer(*qkv, x=x)
    expected = torch.autograd.grad(y, qkv[2], torch.ones_like(y), retain_graph=True)
    assert_same(torch.autograd.grad(y.sum(), qkv[2]), expected, 1e-5)


def test_a_gradient_is_the_same_when_other_inputs_need_none(qkv, tau):
    _, _, _, dv, d_tau = with_gradients(headline(*qkv, tau), [*qkv, tau])
    q, k, v = (x.detach() for x in qkv)
    assert_same(with_gradients(headline(q, k, v, tau), [tau])[1:], [d_tau])
    assert_same(with_gradients(headline(q, k, qkv[2], 0.1), [qkv[2]])[1:], [dv])
    with torch.inference_mode():
        assert_same([headline(q + 0, k, v, tau)], [headline(*qkv, tau)])


def test_dropout_follows_the_seed_and_keeps_the_mean(device):
    q, v = torch.zeros(8, 4, 64, 64, device=device), torch.eye(64, device=device).expand(8, 4, 64, 64)

    def kept_weights():
        return tacet.attention(q, q, v, causal=False, dropout=0.25)

    torch.manual_seed(5)
    first, second = kept_weights(), kept_weights()
    torch.manual_seed(5)
    assert torch.equal(kept_weights(), first)
    assert not torch.equal(second, first)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert first.sum(-1).mean().item() == pytest.approx(1, abs=0.01)


def test_the_gradient_under_dropout_matches_finite_differences():
    def seeded(*qkv):
        torch.manual_seed(3)
        return tacet.attention(*qkv, dropout=0.3)

    assert torch.autograd.gradcheck(
        seeded, [torch.randn(1, 2, 5, 4).double().requires_grad_() for _ in "qkv"]
    )


def copying_what_is_saved(work, *inputs):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        return work(*inputs)


def after_one_backward(work, *inputs):
    y = work(*inputs)
    torch.autograd.grad(y.sum(), inputs, retain_graph=True)
    return y


@pytest.mark.parametrize(
    ("way", "passes"),
    [
        (lambda work, *inputs: work(*inputs), 1),
        (lambda work, *inputs: work(*inputs).add_(0), 1),
        (lambda work, *inputs: checkpoint(work, *inputs, use_reentrant=False), 2),
        (copying_what_is_saved, 2),
        (after_one_backward, 2),
    ],
    ids=["plain", "changed in place", "checkpoint", "offloaded", "twice"],
)
def test_backward_repeats_the_forward_only_if_it_must(way, passes, qkv, tau, forward_passes):
    def results(way):
        torch.manual_seed(2)
        return with_gradients(way(lambda *x: headline(*x, dropout=0.2), *qkv, tau), [*qkv, tau])

    expected = results(lambda work, *inputs: work(*inputs))
    forward_passes.clear()
    assert_same(results(way), expected)
    assert len(forward_passes) == passes


def test_a_ticket_does_not_serve_other_inputs(qkv):
    q, k, v = (x.detach() for x in qkv)
    rest = ("q k v", "q", "sm", "", True, 0, 0.0, False, False)
    _, ticket = torch.ops.tacet.attention([q, k, v], *rest)
    dy = torch.randn_like(q)
    found = torch.ops.tacet.attention_backward(dy, ticket, [q, 2 * k, v], *rest)
    assert_same(found, torch.autograd.grad(tacet.attention(qkv[0], 2 * k, v), qkv[0], dy))


def test_changing_the_result_is_harmless_and_changing_an_input_is_refused(qkv):
    expected = with_gradients(3 * tacet.attention(*qkv), qkv)
    assert_same(with_gradients(tacet.attention(*qkv).mul_(3), qkv), expected)
    k = qkv[1].clone()
    y = tacet.attention(qkv[0], k, qkv[2])
    k.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("goes_backward", [False, True])
def test_inputs_are_freed_with_the_graph(goes_backward, qkv):
    k = qkv[1].clone()
    memory = weakref.ref(k.untyped_storage())
    y = tacet.attention(qkv[0], k, qkv[2])
    del k
    assert memory() is not None
    if goes_backward:
        y.sum().backward()
    else:
        del y
    assert memory() is None


def test_checkpointing_frees_the_tape(qkv):
    memory = []

    def work(q, k, v):
        k = 2 * k
        memory.append(weakref.ref(k.untyped_storage()))
        return tacet.attention(q, k, v)

    y = checkpoint(work, *qkv, use_reentrant=False)
    assert y.requires_grad
    assert memory[0]() is None


def test_a_second_derivative_is_refused(qkv):
    (dq,) = torch.autograd.grad(tacet.attention(*qkv).sum(), qkv[0], create_graph=True)
    assert_same([dq], torch.autograd.grad(tacet.attention(*qkv).sum(), qkv[0]))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (dq.square().sum() + qkv[0].sum()).backward()


def test_forward_mode_is_refused(qkv):
    q, k, v = (x.detach() for x in qkv)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        tacet.attention(forward_ad.make_dual(q, q), k, v)


def test_torch_func_is_refused(qkv):
    q, k, v = (x.detach() for x in qkv)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda q: tacet.attention(q, k, v).sum())(q)
