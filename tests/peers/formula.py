#!/usr/bin/env python3
"""The formula language as plain PyTorch: the oracle that `tacet attend` is checked against.

    formula.py FILE NAME IN OUT --make B,H,G,Tq,Tk,D    fill IN at random, write the right answer to OUT
    formula.py FILE NAME IN OUT --check                 print how far OUT, from `tacet attend`, is from it

It evaluates one row at a time over the keys that the row sees. It checks nothing, and runs
the file as Python, so give it only formulas that you have read.
"""

import argparse
import ast
import itertools
from collections.abc import Callable
from pathlib import Path

import attention
import torch
import torch.nn.functional as F
from attention import Tensors
from tensor_files import load_file, save_file
from torch import Tensor

DECLARATIONS = ("option", "learned", "table", "token")
OF_TORCH = ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "relu", "abs", "floor", "sin", "cos"]
FUNCTIONS = {n: getattr(torch, n) for n in OF_TORCH} | {
    "softplus": lambda x: -F.logsigmoid(-x),
    "logsigmoid": F.logsigmoid,
    "silu": F.silu,
    "elu": F.elu,
    "detach": torch.detach,
    "where": lambda test, yes, no: torch.where(test != 0, yes, no),
    "pick": lambda x, place: x[:, place.floor().clamp(0, x.shape[1] - 1).long().flatten()],
}


class Lower(ast.NodeTransformer):
    """Makes numbers and comparisons tensors, and x[place] a call."""

    def visit_Constant(self, node: ast.AST) -> ast.AST:
        return ast.Call(ast.Name("number", ast.Load()), [self.generic_visit(node)], [])

    visit_Compare = visit_Constant

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return ast.Call(ast.Name("pick", ast.Load()), [self.visit(node.value), self.visit(node.slice)], [])


def over_keys(zeros: Tensor) -> dict[str, Callable]:
    """The functions that look along a row. `zeros` is [H, n]."""

    def larger(x: Tensor, y: Tensor | None = None) -> Tensor:
        if y is not None:
            return torch.where(x >= y, x, y)
        return (x + zeros).gather(-1, (x + zeros).argmax(-1, keepdim=True))

    return {
        "sum": lambda x: (x + zeros).sum(-1, keepdim=True),
        "mean": lambda x: (x + zeros).mean(-1, keepdim=True),
        "max": larger,
        "min": lambda *xs: -larger(*(-x for x in xs)),
        "softmax": lambda x: (x + zeros).softmax(-1),
        "logsumexp": lambda x: (x + zeros).logsumexp(-1, keepdim=True),
        "kth": lambda x, rank: (x + zeros).sort(descending=True, stable=True).values[:, : int(rank)][:, -1:],
        "before": lambda x: (x + zeros).cumsum(-1) - x,
        "after": lambda x: (x + zeros).flip(-1).cumsum(-1).flip(-1) - x,
    }


class Formula:
    def __init__(self, text: str, name: str):
        """`name` is a variant's, such as ssmax_fir:sigma=1. `self.name` is that without our options."""
        self.declared: dict[str, tuple[str, list[ast.expr]]] = {}
        self.causal = True
        body = []
        for line in ast.parse(text.replace("^", "**")).body:
            kind = getattr(getattr(line.value, "func", None), "id", None)
            if kind in DECLARATIONS:
                self.declared[line.targets[0].id] = kind, line.value.args
            else:
                body.append(line)
        body[-1] = ast.Assign([ast.Name("weight", ast.Store())], body[-1].value)
        self.code = compile(ast.fix_missing_locations(Lower().visit(ast.Module(body, []))), "formula", "exec")
        self.options = {
            n: ast.literal_eval(args[0]) for n, (kind, args) in self.declared.items() if kind == "option"
        }
        head, *settings = name.split(":")
        pairs = [setting.split("=") for setting in settings]
        self.name = ":".join([head, *(f"{n}={value}" for n, value in pairs if n not in self.options)])
        self.options |= {n: float(value) for n, value in pairs if n in self.options}

    def __call__(self, q: Tensor, k: Tensor, s: Tensor, seen: Tensor, x: Tensors) -> Tensor:
        batch, heads, queries, keys = s.shape

        def number(value: Tensor | float) -> Tensor:
            return torch.as_tensor(value, dtype=s.dtype)

        fixed = FUNCTIONS | {"number": number, "h": number(torch.arange(heads))[:, None]}
        fixed |= {
            n: number(value) for n, value in (self.options | {"heads": heads, "d": x["q"].shape[-1]}).items()
        }
        fixed = {"causal": number(self.causal)} | fixed  # a formula's own name hides it
        real = attention.allowed(x).any(2).any(1).expand(batch, keys)  # not padding
        weights = torch.zeros_like(s)
        by_head = seen.shape[1] > 1  # then each head's row is worked out apart, over its own keys
        for b, head in itertools.product(range(batch), range(seen.shape[1])):
            kept = slice(head, head + 1) if by_head else slice(None)
            tensors = {
                n: x[n][b] if kind == "token" else x[n].view(heads, -1)
                for n, (kind, _) in self.tensors().items()
            }
            for row in range(queries):
                j, i = seen.expand(batch, -1, -1, -1)[b, head, row].nonzero().flatten(), keys - queries + row
                if len(j) == 0:
                    continue
                query, visible, zeros = q[b, :, row, None], k[b, :, j], s.new_zeros(heads, len(j))
                names = {
                    "s": s[b, :, row, j],
                    "i": number(i),
                    "j": number(j),
                    "lag": number(i - j),
                    "n": number(len(j)),
                }
                names |= {
                    "dot": (query * visible).sum(-1),
                    "qq": query.square().sum(-1),
                    "kk": visible.square().sum(-1),
                }
                names |= fixed | tensors | over_keys(zeros)
                names |= {"cumsum": lambda t, kept=real[b]: t.where(kept, 0.0).cumsum(-1)}
                exec(self.code, names)
                weights[b, kept, row, j] = (names["weight"] + zeros)[kept]
        return weights

    def tensors(self) -> dict[str, tuple[str, list[ast.expr]]]:
        return {n: declared for n, declared in self.declared.items() if declared[0] != "option"}

    def make_inputs(self, b: int, h: int, g: int, tq: int, tk: int, d: int) -> Tensors:
        """Random inputs, with each declared tensor near its start value."""
        x = attention.make_inputs(self.name, b, h, g, tq, tk, d)
        names = FUNCTIONS | self.options | {"h": torch.arange(float(h))[:, None], "heads": h, "d": d}
        for n, (kind, args) in self.tensors().items():
            *size, start = (eval(ast.unparse(arg), dict(names)) for arg in args)
            shape = {"learned": (h, 1), "table": (h, *size), "token": (b, h, tk)}[kind]
            value = start + 0.1 * torch.rand(shape)
            x[n] = value[:, 0] if kind == "learned" else value
        return x

    def with_gradients(self, x: Tensors, causal: bool = True, window: int = 0) -> Tensors:
        self.causal = causal
        return attention.with_gradients(self.name, x, causal, window, formula=self)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for positional in ("file", "name", "input", "output"):
        parser.add_argument(positional)
    parser.add_argument("--bidirectional", action="store_true")
    parser.add_argument("--window", type=int, default=0)
    parser.add_argument("--make", metavar="B,H,G,Tq,Tk,D")
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    formula = Formula(Path(args.file).read_text(), args.name)
    if args.make:
        save_file(
            {n: t.contiguous() for n, t in formula.make_inputs(*map(int, args.make.split(","))).items()},
            args.input,
        )
    x = load_file(args.input)
    true = formula.with_gradients(x, not args.bidirectional, args.window)
    if not args.check:
        save_file(true, args.output)
        return
    for n, error in attention.errors(load_file(args.output), true, x).items():
        print(f"{n:14} {error:.1e}")


if __name__ == "__main__":
    main()
