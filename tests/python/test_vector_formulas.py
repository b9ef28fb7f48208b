"""Vector formulas in a call and in a layer, against each bundled formula in plain PyTorch."""

import copy
import io
from pathlib import Path

import pytest
import tacet
import torch
from plain_formulas import EVERY_KIND, PLAIN, attention_map
from support import assert_same, with_gradients

HEADS, WIDTH, TOKENS = 4, 16, 70


@pytest.fixture(autouse=True)
def defined():
    tacet.define("every", EVERY_KIND)


def disturbed(name, device, **sizes):
    layer = tacet.Attention(name, HEADS, WIDTH, vocab_size=11, **sizes).to(device)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return layer


@pytest.fixture
def context(qkv, device):
    """What a layer may read besides its q, k and v."""
    first, previous = ([torch.randn_like(x, requires_grad=True) for x in qkv] for _ in range(2))
    x = torch.randn(2, TOKENS, HEADS * WIDTH, device=device, requires_grad=True)
    return {
        "x": x,
        "ids": torch.randint(11, (2, TOKENS), device=device),
        "first": first,
        "previous": previous,
    }


@pytest.mark.parametrize("name", PLAIN)
def test_a_layer_equals_plain_pytorch(name, qkv, context, device):
    layer = disturbed(name, device)
    leaves = [*qkv, *layer.parameters()]
    leaves += [context["x"]] if name in ("sm_gate", "sm_vemb", "sm_every") else []
    leaves += {"sm_vres": [context["first"][2]], "sm_every": [context["previous"][1]]}.get(name, [])
    expected = with_gradients(PLAIN[name](layer, *qkv, **context), leaves)
    assert_same(with_gradients(layer(*qkv, **context), leaves), expected, 1e-4)


def test_a_layer_that_is_given_no_other_reads_its_own(qkv, context, device):
    layer = disturbed("sm_every", device)
    tokens = {"x": context["x"], "ids": context["ids"]}
    assert_same([layer(*qkv, **tokens)], [layer(*qkv, **tokens, first=qkv, previous=qkv)])


def test_every_kind_of_tensor_has_its_shape_and_start():
    tacet.define("big", EVERY_KIND.replace("matrix(d, d)", "matrix(d, d); unused = matrix(400, 9)"))
    state = tacet.Attention("sm_big", 4, 16, token_width=500, vocab_size=11).state_dict()
    deviations = {
        "big_p.weight": ([64, 500], 0.02),
        "big_m": ([4, 16, 16], 0.25),
        "big_unused": ([4, 400, 9], 0.05),
    }
    for name, (shape, deviation) in deviations.items():
        drawn = state.pop(name)
        assert list(drawn.shape) == shape
        assert drawn.square().mean().sqrt().item() == pytest.approx(deviation, 0.1)
    expected = {
        "big_a": torch.arange(1.0, 5)[:, None].expand(4, 16),
        "big_g.weight": torch.zeros(64, 500),
        "big_g.bias": torch.full((4, 16), 0.5),
        "big_e": torch.zeros(11, 64),
        "big_c": torch.tensor([1.0, 0, 0]).expand(4, 16, 3),
    }
    torch.testing.assert_close(dict(state), expected)


def test_a_call_takes_a_parts_tensors_by_name_in_pytorch_and_numpy(qkv, device):
    g = torch.randn(2, HEADS, TOKENS, WIDTH, device=device)
    expected = tacet.attention(*qkv, "pn_fir") * g.sigmoid()
    assert_same([tacet.attention(*qkv, "pn_fir_gate", gate_g=g)], [expected], 1e-5)
    q, k, v, g = (x.detach().cpu().numpy() for x in (*qkv, g))
    assert_same([torch.from_numpy(tacet.attention(q, k, v, "pn_fir_gate", gate_g=g))], [expected.cpu()], 1e-4)


def test_values_may_have_another_width(qkv, device):
    tacet.define("narrow", "a = learned(2, 6); attend(q, k, v) * a")
    q, k, v = qkv[0], qkv[1], qkv[2][..., :6]
    expected = 2 * tacet.attention(q, k, v)
    layer = tacet.Attention("sm_narrow", HEADS, WIDTH, value_width=6).to(device)
    assert_same(
        [layer(q, k, v), tacet.attention(q, k, v, "sm_narrow", narrow_a=layer.narrow_a)], [expected] * 2, 1e-5
    )
    with pytest.raises(ValueError, match="16 and 6"):
        tacet.Attention("sm_narrow", HEADS, WIDTH)


@pytest.mark.parametrize("name", ["pn_diff_canon_gate", "shortconv_vres"])
def test_gradcheck_passes_in_float64(name):
    tacet.define("small", "a = token(0, d); c = conv(2); attend(q, c(k), v) * a + attend(k, q, v)")
    layer = tacet.Attention(name + "_small", 2, 4).double()
    q, k, v = (torch.randn(1, heads, 4, 4, dtype=torch.float64, requires_grad=True) for heads in (2, 1, 1))
    x = torch.randn(1, 4, 8, dtype=torch.float64)
    state = {
        name: (p.detach() + 0.2 * torch.randn_like(p)).requires_grad_()
        for name, p in layer.named_parameters()
    }

    def run(q, k, v, *parameters):
        return torch.func.functional_call(
            layer, dict(zip(state, parameters, strict=True)), (q, k, v), {"x": x}
        )

    assert torch.autograd.gradcheck(run, (q, k, v, *state.values()), fast_mode=True)


def test_autocast_gives_the_lower_type_and_wide_gradients(qkv, context, device):
    layer = disturbed("sm_every", device)
    leaves = [*qkv, *layer.parameters()]
    with torch.autocast(device, torch.bfloat16):
        y = layer(*qkv, **context)
    assert y.dtype == torch.bfloat16
    assert_same(with_gradients(y, leaves), with_gradients(layer(*qkv, **context), leaves), 0.05)


def test_a_layer_compiles_whole(qkv, context, device):
    layer = disturbed("sm_every", device)
    leaves = [*qkv, *layer.parameters()]
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    expected = with_gradients(layer(*qkv, **context), leaves)
    assert_same(with_gradients(compiled(*qkv, **context), leaves), expected, 1e-6)


def test_a_compiled_call_notices_that_a_part_is_defined_anew(qkv):
    torch.compiler.reset()
    run = torch.compile(lambda *x: tacet.attention(*x, "sm_times"), fullgraph=True, backend="aot_eager")
    for factor in (2, 3):
        tacet.define("times", f"{factor} * attend(q, k, v)")
        assert_same([run(*qkv)], [factor * tacet.attention(*qkv)], 1e-6)


def test_a_saved_layer_keeps_the_text_of_every_word(qkv, device):
    texts = {"kept": "softmax(2 * s)", "inner": "attend(q, k, tanh(v))", "outer": "# $\nexp(attend(q, k, v))"}
    for word, text in texts.items():
        tacet.define(word, text)
    layer = tacet.Attention("kept_inner_fir_outer", HEADS, WIDTH)
    torch.save(layer, file := io.BytesIO())
    for word in texts:
        tacet.define(word, "relu(s)")
    expected = tacet.attention(qkv[0], qkv[1], qkv[2].tanh(), "sm_fir:gain=2").exp()
    for each in (layer, copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_same([each(*qkv)], [expected], 1e-5)


def test_each_call_of_attend_has_its_map(qkv, device):
    q, k, v = qkv
    layer = tacet.Attention("sm_diff", HEADS, WIDTH).to(device)
    for call, half in enumerate((slice(8), slice(8, 16))):
        expected = attention_map(q[..., half], k[..., half])
        bare = tacet.weights(q, k, "sm_diff", v=v, diff_weight=layer.diff_weight, call=call)
        assert_same([layer.weights(q, k, v=v, call=call), bare], [expected] * 2, 1e-5)
    for call in (None, -1, 2):
        with pytest.raises(ValueError, match="choose one with `call`, from 0 to 1"):
            layer.weights(q, k, v=v, call=call)
    with pytest.raises(ValueError, match="may depend on `v`"):
        layer.weights(q, k, call=0)
    with pytest.raises(ValueError, match="shortconv never calls attend, so it has no weights"):
        tacet.Attention("shortconv", HEADS, WIDTH).to(device).weights(q, k, v=v)


@pytest.mark.parametrize("name", ["sm_gate", "fox_xsa_diff_vres", "pn_fir_partrope_vemb", "sm_every"])
def test_a_layer_takes_the_last_queries_alone(name, qkv, context, device):
    layer = disturbed(name, device)
    mask = (torch.arange(TOKENS, device=device) >= torch.tensor([[0], [9]], device=device))[:, None]
    leaves = [*qkv, *layer.parameters()]
    whole = layer(*qkv, **context, mask=mask)[:, :, -3:]
    last = layer(qkv[0][:, :, -3:], *qkv[1:], **context, mask=mask)
    assert_same(with_gradients(last, leaves), with_gradients(whole, leaves), 1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "attend(shift(q, 1), k, v)",
        "attend(q, k + q, v)",
        "cumsum(attend(q, k, v))",
        "attend(q, k, attend(q, k, v))",
    ],
)
def test_a_formula_that_reads_earlier_queries_needs_them_all(text, qkv):
    tacet.define("far", text)
    with pytest.raises(ValueError, match="as many queries as keys"):
        tacet.Attention("sm_far", HEADS, WIDTH)(qkv[0][:, :, -3:], *qkv[1:])


def test_a_layer_says_what_it_lacks(qkv, context, device):
    with pytest.raises(ValueError, match="needs vocab_size"):
        tacet.Attention("sm_vemb", HEADS, WIDTH)
    with pytest.raises(TypeError, match="ids must be integers"):
        disturbed("sm_vemb", device)(*qkv, x=context["x"])
    for wrong in (qkv[2], (qkv[0], qkv[1], None)):
        with pytest.raises(TypeError, match=r"first must be a tuple \(q, k, v\), of which sm_vres reads v"):
            disturbed("sm_vres", device)(*qkv, first=wrong)


def test_define_reads_a_file_and_never_takes_a_text_for_one(qkv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("filed.attn", "v"):
        Path(name).write_bytes("\ufeff# ×2\r\n2 * attend(q, k, v)\r\n".encode())
    tacet.define("filed.attn")
    tacet.define("named", Path("v"))
    tacet.define("text", "v")
    doubled = 2 * tacet.attention(*qkv)
    found = [tacet.attention(*qkv, name) for name in ("sm_filed", "sm_named", "text")]
    assert_same(found, [doubled, doubled, qkv[2].repeat_interleave(2, 1)], 1e-6)
    with pytest.raises(ValueError, match=r"pass pathlib.Path\('filed.attn'\)"):
        tacet.define("named", "filed.attn")
    with pytest.raises(FileNotFoundError):
        tacet.define("attend(q, k, v)")
