"""The bundled vector formulas in plain PyTorch. Each takes its parameters from a tacet.Attention."""

import torch
import torch.nn.functional as F

EVERY_KIND = """
a = learned(1 + h, d); g = token(0.5, d); p = project(d); e = embedding(d); c = conv(3); m = matrix(d, d)
before = previous(k)
attend(q + p, c(k) + before, m(v) + e) * g * a
"""


def for_each_head(x, q):
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def by_head(x, q):
    return x.unflatten(2, (q.shape[1], -1)).transpose(1, 2)


def token(linear, x, q):
    return by_head(F.linear(x, linear.weight, linear.bias.flatten()), q)


def conv(taps, x, q):
    x = for_each_head(x, q)
    return sum(tap[:, None] * F.pad(x, (0, 0, n, -n)) for n, tap in enumerate(taps.unbind(2)))


def scores(q, k):
    s = q @ for_each_head(k, q).mT / q.shape[3] ** 0.5
    return s.masked_fill(torch.ones_like(s, dtype=torch.bool).triu(1), -torch.inf)


def attention_map(q, k):
    return scores(q, k).softmax(3)


def attend(q, k, v):
    return attention_map(q, k) @ for_each_head(v, q)


def gate(layer, q, k, v, x, **_):
    return attend(q, k, v) * token(layer.gate_g, x, q).sigmoid()


def canon(layer, q, k, v, **_):
    return attend(conv(layer.canon_a, q, q), conv(layer.canon_b, k, q), conv(layer.canon_c, v, q))


def vres(layer, q, k, v, first, **_):
    share = layer.vres_share.sigmoid()[:, None, None]
    return attend(q, k, (1 - share) * for_each_head(v, q) + share * for_each_head(first[2], q))


def vemb(layer, q, k, v, x, ids, **_):
    added = 2 * token(layer.vemb_g, x, q).sigmoid() * by_head(layer.vemb_e[ids], q)
    return attend(q, k, for_each_head(v, q) + added)


def diff(layer, q, k, v, **_):
    one, other = (attend(a, b, v) for a, b in zip(q.chunk(2, 3), k.chunk(2, 3), strict=True))
    return 0.5 * F.rms_norm(one - layer.diff_weight[:, None, None] * other, v.shape[3:], eps=1e-6)


def partrope(layer, q, k, v, **_):
    width = q.shape[3] // 8 * 2
    speeds = 10000 ** -(torch.arange(0, width, 2, device=q.device) / width)
    turns = torch.exp(1j * torch.arange(q.shape[2], device=q.device)[:, None] * speeds)

    def rotated(x):
        pairs = torch.complex(x[..., 0:width:2], x[..., 1:width:2]) * turns
        return torch.cat([torch.view_as_real(pairs).flatten(3), x[..., width:]], 3)

    return attend(rotated(q), rotated(k), v)


def shortconv(layer, q, k, v, **_):
    return q * conv(layer.c, k * v, q)


def topk(layer, q, k, v, **_):
    s = scores(q, k)
    return s.masked_fill(s < s.topk(8).values[..., -1:], -torch.inf).softmax(3) @ for_each_head(v, q)


def every(layer, q, k, v, x, ids, previous, **_):
    queries = q + by_head(F.linear(x, layer.every_p.weight), q)
    keys = conv(layer.every_c, k, q) + for_each_head(previous[1], q)
    values = for_each_head(v, q) @ layer.every_m + by_head(layer.every_e[ids], q)
    return attend(queries, keys, values) * token(layer.every_g, x, q) * layer.every_a[:, None]


PLAIN = {f"sm_{part.__name__}": part for part in (gate, canon, vres, vemb, diff, partrope, every)}
PLAIN |= {"shortconv": shortconv, "topk": topk}
