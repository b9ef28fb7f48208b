"""Values and gradients against the oracle, on the cases and by the tolerances of `tacet attend`."""

import attention as oracle
import check_attend
import pytest
import tacet
import torch
from check_attend import SETTINGS, VARIANTS, Call, suits
from formula import Formula
from support import assert_same
from tacet._catalogue import parsed

BASES = {name.split(":")[0].split("_")[0] for name in VARIANTS}
check_attend.FORMULAS.update({base: parsed(base, "").formula for base in BASES if parsed(base, "").formula})


def results_of(name, x, device, **options):
    inputs = {n: t.to(device, copy=True) for n, t in x.items() if n != "dy"}
    leaves = {n: t.requires_grad_() for n, t in inputs.items() if t.is_floating_point() and n != "time"}
    y = tacet.attention(variant=name, **inputs, **options)
    assert (y.dtype, y.device.type) == (x["q"].dtype, device)
    gradients = torch.autograd.grad(y, list(leaves.values()), x["dy"].to(device))
    return {"y": y.detach().cpu()} | {f"d{n}": g.cpu() for n, g in zip(leaves, gradients, strict=True)}


def assert_agrees(name, setting, dtype, device):
    call = Call(name, setting, dtype)
    call.judge(results_of(name, call.x, device, causal=setting.causal, window=setting.window))
    assert not call.faults, setting


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_matches_the_oracle(name, dtype, device):
    """Each takes a third of the settings, since the kernels' own tests take all."""
    for setting in [each for each in SETTINGS if suits(name, each)][VARIANTS.index(name) % 3 :: 3]:
        assert_agrees(name, setting, dtype, device)


@pytest.mark.parametrize("name", ["sm", "pn_fir_tau", "entmax", "afa", "fox"])
def test_bfloat16_matches_the_oracle(name, device):
    assert_agrees(name, SETTINGS[0], torch.bfloat16, device)


@pytest.mark.parametrize("name", ["sm", "pn_fir_tau"])
def test_float16_errs_only_by_its_rounding(name, device):
    """The CPU rounds only its results. A GPU also rounds the factors of its products."""
    x = check_attend.inputs_for(name, SETTINGS[1], torch.float16)
    true = oracle.with_gradients(name, x, True, 0)
    plain = oracle.errors(oracle.with_gradients(name, x, True, 0, torch.float16), true, x)
    for result, error in oracle.errors(results_of(name, x, device), true, x).items():
        assert error < max(torch.finfo(torch.float16).eps, 2 * plain[result] if device == "cuda" else 0)


def test_fox_keeps_its_precision_over_a_long_text(device):
    q, k, v = torch.randn(3, 1, 1, 131072, 4, device=device)
    inputs = {"q": q[:, :, -8:], "k": k, "v": v, "f": 2 + torch.randn(1, 1, 131072, device=device)}
    exact = tacet.attention(variant="fox", **{name: x.double() for name, x in inputs.items()})
    assert_same([tacet.attention(variant="fox", **inputs)], [exact], 1e-6)


def test_a_defined_formula_matches_the_oracle(device):
    text = "p = learned(3); g = token(0.5); u = softplus(s) ** p; sigmoid(g[j]) * u / (1 + sum(u))"
    tacet.define("mine", text)
    formula = Formula(text, "mine_fir")
    x = formula.make_inputs(2, 4, 2, 40, 40, 8)
    assert max(oracle.errors(results_of("mine_fir", x, device), formula.with_gradients(x), x).values()) < 2e-4


@pytest.mark.parametrize(
    "name", ["sm", "pn_fir_tau", "entmax", "sink_rope", "afa", "fox", "afa:form=recursive"]
)
def test_the_weights_are_those_that_mix_the_values(name, device):
    x = {n: t.to(device) for n, t in check_attend.inputs_for(name, SETTINGS[0], torch.float32).items()}
    del x["dy"]
    if "afa" in name:  # its values decay and turn on their way, unless these are 0
        x["mu"], x["omega"] = 0 * x["mu"], 0 * x["omega"]
    true = check_attend.with_gradients(
        name, {n: t.cpu() for n, t in x.items()} | {"dy": x["q"].cpu()}, True, 0
    )
    x["q"].requires_grad_()
    v = x["v"] if "recursive" in name else x.pop("v")
    weights = tacet.weights(variant=name, **x)
    assert not weights.requires_grad
    assert_same([(weights @ v).cpu()], [true["y"]], 2e-4)


def test_the_weights_follow_masks_and_windows(qkv, device):
    q, k, _ = qkv
    mask = torch.rand(2, 1, 70, device=device) > 0.2
    seen = oracle.visibility({"q": q, "k": k, "mask": mask}, False, 9)
    true = oracle.softmax(q @ k.repeat_interleave(2, 1).mT / 4, seen)
    assert_same([tacet.weights(q, k, causal=False, window=9, mask=mask)], [true], 1e-5)
