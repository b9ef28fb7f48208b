#!/usr/bin/env python3
"""Every attention variant as plain PyTorch: the oracle that `tacet attend` is checked against.

    attention.py NAME IN OUT --make B,H,G,Tq,Tk,D    fill IN at random, write the right answer to OUT
    attention.py NAME IN OUT --check                 print how far OUT, from `tacet attend`, is from it

Works in float64 on safetensors files, with gradients from autograd. Slow and quadratic on
purpose: it only says what is right.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from tensor_files import load_file, save_file
from torch import Tensor

Tensors = dict[str, Tensor]
DEFAULTS = {
    "gain": 1.0, "p": 10.0, "gamma": 0.5, "alpha": 1.5, "taps": 7, "sigma": 2.0, "per": "layer",
    "theta": 10000.0, "bias": -4.0, "shape": "gauss", "band": 2.0, "norm": "l1", "scales": 1,
    "leak": "refuse", "strength": "fixed", "form": "isotropic", "weight": "student", "kappa": 0.0,
    "output": "estimate",
    # These matter only in a model.
    "start": 0.0, "warm": 0, "period": 64.0, "floor": 1e-6, "closure": "all", "dynamics": "fixed",
}  # fmt: skip


@dataclass
class Variant:
    base: str
    parts: set[str]
    options: dict

    @staticmethod
    def parse(name: str) -> "Variant":
        head, *settings = name.split(":")
        base, *parts = head.split("_")
        options = dict(DEFAULTS)
        for key, value in (setting.split("=") for setting in settings):
            options[key] = type(DEFAULTS[key])(value)
        return Variant(base, set(parts), options)


# Filters along time


def links(mask: Tensor, length: int) -> Tensor:
    """[B, 1, T, T]: may a filter carry token u (last axis) into token t?

    Not from padding, and not between documents.
    """
    rows = mask.expand(*mask.shape[:-1], length).flatten(1, 2)
    so_far, to_come = rows.cumsum(-1) > 0, rows.flip(-1).cumsum(-1).flip(-1) > 0
    cut = ~(so_far[..., :-1] & to_come[..., 1:]).any(1)  # no query sees keys on both sides
    document = F.pad(cut.cumsum(-1), (1, 0))
    return ((document[:, :, None] == document[:, None]) & rows.any(1)[:, None])[:, None]


def convolve(x: Tensor, taps: Tensor, linked: Tensor | None = None) -> Tensor:
    """y[t] = sum over lag of taps[..., lag] * x[t - lag], with zeros before the start."""
    place = torch.arange(x.shape[-2], device=x.device)
    lag, count = place[:, None] - place, taps.shape[-1]
    band = taps[..., lag.clamp(0, count - 1)] * ((lag >= 0) & (lag < count))
    return (band if linked is None else band * linked) @ x


def fir(k: Tensor, count: int, sigma: float, linked: Tensor | None = None) -> Tensor:
    taps = torch.exp(-0.5 * (torch.arange(count).to(k) / sigma) ** 2)
    return convolve(k, taps / taps.sum(), linked)


def morlet(x: Tensor, width: Tensor, linked: Tensor | None = None) -> Tensor:
    phase = torch.arange(128).to(width) / width[:, None]
    envelope = F.normalize(torch.exp(-0.5 * phase**2), dim=-1)
    return torch.cat([convolve(x, envelope * wave(6 * phase), linked) for wave in (torch.cos, torch.sin)], -1)


def fourier(x: Tensor, centre: Tensor | None, o: dict) -> Tensor:
    length = x.shape[-2]
    bins = torch.arange(length // 2 + 1).to(x)
    if o["shape"] in ("dc", "nyquist"):
        response = (bins == (0 if o["shape"] == "dc" else length // 2)).to(x)[None, None]
    elif o["shape"] == "gauss":
        response = torch.exp(-0.5 * ((bins - centre[..., None]) / o["band"]) ** 2)
    else:
        u2 = 2 * (bins / centre[..., None]) ** 2
        response = u2 * torch.exp(-0.5 * u2)
    response = F.normalize(response, p=int(o["norm"][1]), dim=-1, eps=1e-8)  # [H, scales, bins]
    spectrum = torch.fft.rfft(x, dim=-2)
    bands = [torch.fft.irfft(spectrum * r[..., None], n=length, dim=-2) for r in response.unbind(1)]
    return torch.cat(bands, -1) / math.sqrt(len(bands))


def rotate(x: Tensor, angle: Tensor) -> Tensor:
    """Multiply channel c, the complex number x[2c] + i x[2c+1], by exp(i angle[c])."""
    re, im, cos, sin = x[..., 0::2], x[..., 1::2], angle.cos(), angle.sin()
    return torch.stack([re * cos - im * sin, re * sin + im * cos], -1).flatten(-2)


def rope(x: Tensor, time: Tensor, theta: float) -> Tensor:
    length, width = x.shape[-2:]
    speed = theta ** (-torch.arange(0, width, 2).to(x) / width)
    return rotate(x, time[..., -length:, None] * speed)


# Normalisers: scores to weights. `seen` is 0 for a hidden key, else 1 or the key's presence.


def softmax(s: Tensor, seen: Tensor, sink: Tensor | None = None) -> Tensor:
    s = torch.where(seen > 0, s, -math.inf)
    top = s.detach().amax(-1, keepdim=True)
    top = top.nan_to_num(neginf=0.0) if sink is None else torch.maximum(top, sink.detach())
    mass = seen * torch.exp(s - top)
    total = mass.sum(-1, keepdim=True) + (0 if sink is None else torch.exp(sink - top))
    return mass / torch.where(total > 0, total, 1.0)


def power_norm(s: Tensor, seen: Tensor, p: float, gamma: float) -> Tensor:
    u = seen * s.relu()
    peak = u.gather(-1, u.argmax(-1, keepdim=True))  # the first of equal peaks
    gate = peak / (peak + gamma) if gamma > 0 else 1.0
    return gate * u**p / ((u**p).sum(-1, keepdim=True) + 1e-12)


def softpick(s: Tensor, seen: Tensor) -> Tensor:
    top = (seen * s).detach().amax(-1, keepdim=True).relu()
    e = torch.exp(seen * s - top) - torch.exp(-top)
    return e.relu() / (e.abs().sum(-1, keepdim=True) + 1e-6 * torch.exp(-top))


def entmax(s: Tensor, seen: Tensor, alpha: float) -> Tensor:
    z, power = (alpha - 1) * s, 1 / (alpha - 1)

    def raised(threshold: Tensor, to: float) -> Tensor:
        inside = (seen > 0) & (z > threshold)
        return torch.where(inside, torch.where(inside, z - threshold, 1.0) ** to, 0.0)

    with torch.no_grad():
        high = torch.where(seen > 0, z, -math.inf).amax(-1, keepdim=True).nan_to_num(neginf=0.0)
        low = high - 1
        for _ in range(60 if s.dtype == torch.float64 else 28):
            middle = (low + high) / 2
            heavy = raised(middle, power).sum(-1, keepdim=True) > 1
            low, high = torch.where(heavy, middle, low), torch.where(heavy, high, middle)
        slope = power * raised(low, power - 1).sum(-1, keepdim=True)
    excess = raised(low, power).sum(-1, keepdim=True) - 1
    # A Newton step carries the gradient.
    return raised(low + excess / torch.where(slope > 0, slope, 1.0), power)


def calibrate(variant: Variant, s: Tensor, seen: Tensor, x: Tensors) -> Tensor:
    if "c" in variant.parts:
        s = s - (seen * s).sum(-1, keepdim=True) / seen.sum(-1, keepdim=True).clamp(min=1e-12)
    return s - x["tau"][:, None, None] if "tau" in variant.parts else s


def weights(variant: Variant, s: Tensor, seen: Tensor, x: Tensors) -> Tensor:
    o, base = variant.options, variant.base
    if base == "sm" or (base == "entmax" and o["alpha"] == 1):
        return softmax(s, seen, s.new_tensor(math.log(1e-8)) if "o" in variant.parts else None)
    if base in ("sm1", "sink"):
        return softmax(s, seen, x["sink"][:, None, None] if base == "sink" else s.new_zeros(()))
    if base == "pn":
        return power_norm(s, seen, o["p"], o["gamma"])
    if base == "rela":
        return seen * s.relu()
    if base == "sigmoid":
        return seen * (s + o["bias"]).sigmoid()
    if base == "softpick":
        return softpick(s, seen)
    return entmax(s, seen, {"sparsemax": 2.0, "entmax": o["alpha"]}[base])


# Adaptive Filter Attention


def spread(mu: Tensor, lag: Tensor) -> Tensor:
    """(1 - exp(-2 mu lag)) / (2 mu), which tends to lag as mu tends to 0."""
    z = 2 * mu * lag
    safe = z.clamp(min=1e-6)
    return lag * torch.where(z > 1e-6, -torch.expm1(-safe) / safe, 1 - z / 2 + z * z / 6)


def log_weight(distance2: Tensor, nu: Tensor, channels: int, o: dict) -> Tensor:
    if o["weight"] == "student":
        return -(o["kappa"] or (nu + channels) / channels) * torch.log1p(distance2 / nu)
    return -distance2 / nu if o["weight"] == "gauss" else 0 * distance2


def afa_batch(q: Tensor, k: Tensor, v: Tensor, time: Tensor, seen: Tensor, x: Tensors, o: dict) -> Tensor:
    """q, k and v are in the rotating frame. Pairs are indexed [batch, head, query, key, channel]."""
    names = ("mu", "process", "key_noise", "query_noise", "nu", "beta")
    mu, process, key_noise, query_noise, nu, beta = (x[n].reshape(len(x[n]), 1, 1, -1) for n in names)
    count = q.shape[-2]
    lag = (time[..., -count:, None] - time[..., None, :]).abs()[..., None]
    decay = torch.exp(-mu * lag)
    variance = process * spread(mu, lag) + key_noise * decay**2 + query_noise

    def carried(y: Tensor) -> Tensor:
        return decay[..., None] * y.unflatten(-1, (-1, 2))[:, :, None]

    def share(distance2: Tensor) -> Tensor:
        logit = beta * (log_weight(distance2, nu, q.shape[-1] // 2, o) - variance.log())
        return softmax(logit.mT, seen[..., None, :]).mT

    def blend(w: Tensor) -> Tensor:
        return (w[..., None] * carried(v)).sum(3).flatten(-2)

    residual = q.unflatten(-1, (-1, 2))[:, :, :, None] - carried(k)
    if o["form"] != "radial":
        return blend(share((residual.square().sum(-1) / variance).sum(-1, keepdim=True)))

    residual, direction = residual.flatten(-2), (q / length_of(q))[:, :, :, None]
    along = (residual * direction).sum(-1, keepdim=True)
    across2 = (residual - along * direction).square().sum(-1, keepdim=True)
    radial, tangential = (blend(w) for w in share(torch.cat([along**2, across2], -1) / variance).split(1, -1))
    own = v[:, :, -count:]
    unit = own / length_of(own)
    tangent = tangential - (tangential * unit).sum(-1, keepdim=True) * unit
    turn = length_of(tangent) / length_of(own)
    return (radial * unit).sum(-1, keepdim=True) * (
        turn.cos() * unit + turn.sin() * tangent / length_of(tangent)
    )


def length_of(x: Tensor) -> Tensor:
    return (x.square().sum(-1, keepdim=True) + 1e-12).sqrt()


def afa_recursive(v: Tensor, time: Tensor, x: Tensors, o: dict) -> Tensor:
    mu, process, noise, nu = (x[n][:, None] for n in ("mu", "process", "key_noise", "nu"))
    means, variance = [v[:, :, 0]], noise
    for t in range(1, v.shape[2]):
        lag = (time[..., t] - time[..., t - 1])[..., None]
        decay = torch.exp(-mu * lag)
        prior, prior_variance = decay * means[-1], decay**2 * variance + process * spread(mu, lag)
        surprise = v[:, :, t] - prior
        distance2 = surprise.square().sum(-1, keepdim=True) / (prior_variance + noise)
        trust = log_weight(distance2, nu, v.shape[-1] // 2, o).exp() / noise
        variance = 1 / (1 / prior_variance + trust)
        means.append(prior + variance * trust * surprise)
    return torch.stack(means, 2)


def afa(q: Tensor, k: Tensor, v: Tensor, time: Tensor, seen: Tensor, x: Tensors, o: dict) -> Tensor:
    count = q.shape[-2]
    angle = time[..., None] * x["omega"][:, None]
    last, own = angle[:, :, -count:], v[:, :, -count:]
    if o["form"] == "recursive":
        y = afa_recursive(rotate(v, -angle), time, x, o)[:, :, -count:]
    else:
        y = afa_batch(rotate(q, -last), rotate(k, -angle), rotate(v, -angle), time, seen, x, o)
    y = rotate(y, last)
    if o["output"] == "predict":
        mu = x["mu"].reshape(len(x["mu"]), 1, -1).expand(-1, 1, y.shape[-1] // 2).repeat_interleave(2, -1)
        return torch.exp(-mu) * rotate(torch.lerp(own, y, x["mix"][:, None, None]), x["omega"][:, None])
    return y - own if o["output"] == "innovation" else y


def afa_start(heads: int, width: int) -> Tensors:
    """The values with which a language model's layer begins. Head 0 is the slowest."""
    channels, speeds = width // 2, (width + 2) // 4
    speed = (10000.0 ** -(torch.arange(heads * speeds).flip(0) / (heads * speeds))).view(heads, speeds)
    mu = 0.05 * speed[:, -1] * (torch.arange(heads) >= heads // 4)
    start = {n: torch.full((heads,), 1.31) for n in ("key_noise", "query_noise", "beta")}
    start |= {"mu": mu, "process": 0.2 * mu + 1e-6, "nu": torch.full((heads,), 4.0 * channels + 2)}
    return start | {"omega": torch.stack([speed, -speed], -1).flatten(1)[:, :channels]}


# The whole operator


def four_axes(pairs: Tensor) -> Tensor:
    """A mask or a score bias as [B, H, Tq, Tk], where an axis of 1 stands for all."""
    return pairs[None, None] if pairs.dim() == 2 else pairs[:, None] if pairs.dim() == 3 else pairs


def hides(bias: Tensor) -> Tensor:
    """Where a bias is meant as a mask. One that slopes down through the thousands, as ALiBi does, is not."""
    slopes_down = ((bias > -9000) & (bias <= -1000)).any()
    return bias <= (-1e8 if slopes_down else -9000)


def allowed(x: Tensors) -> Tensor:
    """The pairs that neither the mask nor the score bias hides."""
    pairs = (
        four_axes(x["mask"])
        if "mask" in x
        else torch.ones(1, 1, 1, 1, dtype=torch.bool, device=x["q"].device)
    )
    return pairs & ~hides(four_axes(x["score_bias"])) if "score_bias" in x else pairs


def visibility(x: Tensors, causal: bool, window: int) -> Tensor:
    queries, keys = x["q"].shape[-2], x["k"].shape[-2]
    lag = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    seen = ((lag >= 0) | (not causal)) & ((lag.abs() < window) | (window == 0))
    return (seen.to(x["q"].device) & allowed(x)).to(x["q"])


def attend(
    name: str, x: Tensors, causal: bool = True, window: int = 0, formula: Callable | None = None
) -> Tensor:
    variant = Variant.parse(name)
    o, parts, q = variant.options, variant.parts, x["q"]
    k, v = (x[n].repeat_interleave(q.shape[1] // x[n].shape[1], 1) for n in "kv")
    count, width = q.shape[-2:]
    seen = visibility(x, causal, window)
    time = x["time"][:, None] if "time" in x else torch.arange(k.shape[-2]).to(k)[None, None]
    if "o" in parts:
        seen = seen * x["presence"][:, None, None, :]

    linked = links(allowed(x), k.shape[-2]) if x.keys() & {"mask", "score_bias"} else None
    if "fir" in parts:
        k = fir(k, o["taps"], o["sigma"], linked)
    if "morlet" in parts:
        q, k = morlet(q, x["width"], linked), morlet(k, x["width"], linked)
    if "fourier" in parts:
        q, k = fourier(q, x.get("centre"), o), fourier(k, x.get("centre"), o)
    if "rope" in parts:
        q, k = rope(q, time, o["theta"]), rope(k, time, o["theta"])

    if variant.base == "afa":
        y = afa(q, k, v, time, seen, x, o)
    else:
        s = q @ k.mT * (o["gain"] / math.sqrt(width))
        if "score_bias" in x:
            s = s + four_axes(x["score_bias"]).masked_fill(hides(four_axes(x["score_bias"])), 0.0)
        s = calibrate(variant, s, seen, x)
        y = (formula(q, k, s, seen, x) if formula else weights(variant, s, seen, x)) @ v
    if variant.base == "rela":
        y = y * (y.square().mean((1, 3), keepdim=True) + 1e-6).rsqrt()
    if "xsa" in parts:
        own = v[:, :, -count:]
        overlap = (y * own).sum(-1, keepdim=True) / own.square().sum(-1, keepdim=True).clamp(min=1e-8)
        y = y - overlap * own * (x["strength"][:, None, None] if o["strength"] == "learned" else 1)
    return y * x["presence"][:, None, -count:, None] if "o" in parts else y


def make_inputs(name: str, b: int, h: int, g: int, tq: int, tk: int, d: int) -> Tensors:
    """Random inputs for a variant, its parameters included."""
    variant = Variant.parse(name)
    o, parts = variant.options, variant.parts | {variant.base}

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(*shape)

    x = {"q": torch.randn(b, h, tq, d), "k": torch.randn(b, g, tk, d), "v": torch.randn(b, g, tk, d)}
    x["dy"] = torch.randn(b, h, tq, d)
    for part in parts & {"tau", "sink"}:
        x[part] = uniform(-0.5, 0.5, h if o["per"] == "head" else 1)
    if "o" in parts:
        x["presence"] = torch.rand(b, tk) * (torch.rand(b, tk) > 0.2)
    if "morlet" in parts:
        x["width"] = uniform(2, 12, h)
    if "fourier" in parts and o["shape"] in ("gauss", "hat"):
        x["centre"] = uniform(1, max(2, tk / 8), h, o["scales"])
    if o["strength"] == "learned":
        x["strength"] = uniform(-1, 1, h)
    if "afa" in parts:
        each = {"tensor": (h, d // 2), "radial": (h, 2)}.get(o["form"], (h,))
        x["mu"] = uniform(0.001, 0.1, *(each if o["form"] == "tensor" else (h,)))
        x |= {n: uniform(0.2, 1.5, *each) for n in ("process", "key_noise", "query_noise")}
        x |= {"nu": uniform(d, 3 * d, h), "beta": uniform(0.7, 1.5, h), "omega": uniform(-1, 1, h, d // 2)}
        if o["output"] == "predict":
            x["mix"] = uniform(0.2, 0.9, h)
    return x


def with_gradients(
    name: str,
    x: Tensors,
    causal: bool,
    window: int,
    dtype: torch.dtype = torch.float64,
    formula: Callable | None = None,
) -> Tensors:
    return gradients_of(lambda inputs: attend(name, inputs, causal, window, formula), x, dtype)


def gradients_of(function: Callable[[Tensors], Tensor], x: Tensors, dtype: torch.dtype) -> Tensors:
    """y, and d<input> for every input that can be learned."""
    x = {n: t.to(dtype, copy=True) if t.is_floating_point() else t for n, t in x.items()}
    leaves = {n: t.requires_grad_() for n, t in x.items() if n not in ("dy", "mask", "time")}
    y = function(x)
    grads = torch.autograd.grad(y, list(leaves.values()), x["dy"], allow_unused=True, materialize_grads=True)
    return {"y": y.detach().contiguous()} | {
        f"d{n}": g.contiguous() for n, g in zip(leaves, grads, strict=True)
    }


def errors(found: Tensors, true: Tensors, x: Tensors) -> dict[str, float]:
    """Relative error in norm, with a floor for tensors that are truly zero. Missing or NaN is infinite."""
    result = {}
    for n, t in true.items():
        miss = found[n].double() - t if n in found else t + math.nan
        if n == "dpresence":  # at exactly 0 the slope is one-sided, and no model needs it
            miss = miss * (x["presence"] > 0)
        result[n] = float((miss.norm() / (t.norm() + 1e-2 * t.numel() ** 0.5)).nan_to_num(math.inf, math.inf))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for positional in ("name", "input", "output"):
        parser.add_argument(positional)
    parser.add_argument("--bidirectional", action="store_true")
    parser.add_argument("--window", type=int, default=0)
    parser.add_argument("--make", metavar="B,H,G,Tq,Tk,D")
    parser.add_argument(
        "--dtype", default="float32", choices=["float64", "float32", "bfloat16"], help="of what --make writes"
    )
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    if args.make:
        made = make_inputs(args.name, *map(int, args.make.split(",")))
        data, rest = getattr(torch, args.dtype), torch.float64 if args.dtype == "float64" else torch.float32
        save_file(
            {n: t.to(data if n in ("q", "k", "v", "dy") else rest) for n, t in made.items()}, args.input
        )
    x, how = load_file(args.input), (not args.bidirectional, args.window)
    true = with_gradients(args.name, x, *how)
    if not args.check:
        save_file(true, args.output)
        return
    rounded = x["q"].dtype == torch.bfloat16 and "fourier" not in args.name  # PyTorch has no bf16 FFT
    plain = errors(with_gradients(args.name, x, *how, torch.bfloat16), true, x) if rounded else {}
    for n, error in errors(load_file(args.output), true, x).items():
        print(f"{n:14} {error:.1e}", f"(plain formula in bf16: {plain[n]:.1e})" if plain else "")


if __name__ == "__main__":
    main()
