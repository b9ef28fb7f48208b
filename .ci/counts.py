"""counts.py BUILD [code|formulas|step]: what can be counted of the GPU's speed without a card.

`code` reads the attention kernels' machine code, and `formulas` that of the printed rules. `step` traces a
training step of `wiki` on the virtual card, which takes minutes. docs/gpu.md explains the figures.

It fails if a count is worse than that page says, beyond a margin for other versions of nvcc.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from machine_code import Block, Kernel, kernels_in

RULES = {"sm": "Softmax<float, false>", "pn": "PowerNorm<float, true>"}
WIDTHS = (16, 32, 64, 128)
PASSES = {"Forward": 2, "BackwardQueries": 3, "BackwardKeys": 4}  # and the matrix products of each
FORMULAS = {
    "soft": "softmax(s)",
    "power": "u = relu(s); m = max(u); m / (m + 0.5) * u**10 / (sum(u**10) + 1e-12)",
} | dict.fromkeys(("alibi", "softcap", "ssmax", "fox", "gated", "relun", "kerple", "cosine"), "")
LABELS = {"soft": "`sm` as a formula", "power": "`pn` as a formula"}
DOCS = (Path(__file__).parents[1] / "docs/gpu.md").read_text()
# For each column that is held to the docs: whether a count is as good as the documented one.
LIMITS: dict[str, Callable[[float, float], bool]] = {
    "Instructions for each HMMA": lambda count, documented: count <= 1.1 * documented,
    "Spill instructions": lambda count, documented: count <= documented + 8,
    "Blocks on a GeForce": lambda count, documented: count >= documented,
    "On an H100": lambda count, documented: count >= documented,
}
F64 = r"D(ADD|MUL|FMA|SETP)|\S*F64"


@dataclass
class Launch:
    kernel: str
    replay: int
    operand_bytes: int
    shared_bytes: int


def trace(build: Path, words: list[str], folder: str, cache: Path | None = None) -> list[Launch]:
    file = Path(folder, "trace")
    file.unlink(missing_ok=True)
    settings = os.environ | {"TACET_CARD_TRACE": str(file), "XDG_CACHE_HOME": str(cache or build / "cache")}
    command = [str(build / "tacet_on_card"), *words, "--device", "cuda"]
    subprocess.run(command, env=settings, check=True, capture_output=True)
    lines = (line.split("\t") for line in file.read_text().splitlines())
    return [Launch(line[1], int(line[2]), int(line[3]), int(line[5])) for line in lines if line[0] == "ran"]


def resident_blocks(kernel: Kernel, shared_bytes: int, shared_kib: int) -> int:
    """Of 128 threads, on one multiprocessor. Registers come in eights, and each block costs 1 KiB more."""
    return min(65536 // (128 * -(-kernel.registers // 8) * 8), shared_kib * 1024 // (shared_bytes + 1024))


def draws_dropout(block: Block) -> int:
    comparisons = block.count(r"ISETP\S*U32")
    return comparisons if min(comparisons, block.count("IMAD")) >= 8 else 0


def counts_of(
    kernel: Kernel, products: int, width: int, shared_bytes: int, with_rest: bool = False
) -> dict[str, str]:
    tile = kernel.tile()
    rising = kernel.tile(lambda block: block.count("SHFL"))
    # At the narrowest width, the product with the keys' rest counts as a cost and not as useful work.
    # So does the one with the weights' rest.
    tensor_instructions = tile.count("HMMA") * products / (products + (width == WIDTHS[0]) + with_rest)
    tiles = tensor_instructions / (products * width / 2)  # of 16 rows by 64 columns
    return {
        "Instructions for each HMMA": f"{len(tile.code) / tensor_instructions:.1f}",
        "When a row's maximum rises": f"{len(rising.code) / tensor_instructions:.1f}",
        "Dropout adds to a tile": f"{(len(kernel.tile(draws_dropout).code) - len(tile.code)) / tiles:.0f}",
        "Registers": str(kernel.registers),
        "Spill instructions": str(tile.count("STL|LDL")),
        "Blocks on a GeForce": str(resident_blocks(kernel, shared_bytes, 100)),
        "On an H100": str(resident_blocks(kernel, shared_bytes, 228)),
    }


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print(f"| {' | '.join(cells)} |")


def documented_rows() -> dict[str, dict[str, str]]:
    """The rows of the page's tables, by their first cell."""
    rows: dict[str, dict[str, str]] = {}
    for table in re.findall(r"(?m)(?:^\|.*\n)+", DOCS):
        header, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        rows |= {line[0]: dict(zip(header, line, strict=False)) for line in lines}
    return rows


def worse_than_documented(rows: list[dict[str, str]]) -> Iterator[str]:
    documented = documented_rows()
    for row in rows:
        name = next(iter(row.values()))
        for column in sorted(LIMITS.keys() & row.keys()):
            expected = documented.get(name, {}).get(column)
            if expected is None:
                yield f"{name}: the docs do not give '{column}'"
            elif not all(
                map(LIMITS[column], map(float, row[column].split(",")), map(float, expected.split(",")))
            ):
                yield f"{name}: '{column}' is {row[column]}, where the docs say {expected}"


def count_code(build: Path, folder: str) -> Iterator[str]:
    rows = []
    doubles = 0
    for width in WIDTHS:
        cubin = max(build.glob(f"ptx/width_{width}.*cubin"), key=os.path.getmtime)
        kernels = {kernel.name: kernel for kernel in kernels_in(cubin) if "TensorCores" in kernel.name}
        doubles += sum(
            kernel.count(loop, F64) for kernel in kernels.values() for loop in kernel.product_loops()
        )
        words = [
            "bench",
            "attention",
            "--attention",
            ",".join(RULES),
            "--shape",
            f"1,1,8,{width}",
            "--rounds",
            "1",
        ]
        shared = {launch.kernel: launch.shared_bytes for launch in trace(build, words, folder)}
        for base, rule in RULES.items():
            names = {f"{each}Kernel<{rule}, TensorCores<{width}> >": n for each, n in PASSES.items()}
            passes = [
                counts_of(kernels[name], products, width, shared[name]) for name, products in names.items()
            ]
            rows.append(
                {"Rule, width": f"`{base}`, {width}"}
                | {k: ", ".join(p[k] for p in passes) for k in passes[0]}
            )
    print(f"Forward, dq, and dk with dv, from {cubin.name.partition('.')[2]}:\n")
    print_table(rows)
    print(f"\nf64 instructions in the inner loops of all rules: {doubles}")
    yield from worse_than_documented(rows)
    if doubles > 0:
        yield "an inner loop has f64 instructions"


def count_formulas(build: Path, folder: str) -> Iterator[str]:
    """The program leaves each rule's PTX in its cache, and ptxas then does what the driver would."""
    rows = []
    width = 64
    for name, text in FORMULAS.items():
        cache = Path(folder, name)
        words = ["bench", "attention", "--attention", name, "--shape", f"1,2,8,{width}", "--rounds", "1"]
        start = time.perf_counter()
        trace(build, words + ["--define", f"{name}: {text}"] * bool(text), folder, cache)
        (ptx,) = cache.glob("tacet/*.ptx")
        subprocess.run(["ptxas", "--gpu-name", "sm_80", ptx, "-o", cache / "cubin"], check=True)
        seconds = time.perf_counter() - start
        kernels = {kernel.name: kernel for kernel in kernels_in(cache / "cubin")}
        passes = [
            counts_of(kernels[f"rule_kernel_{n}"], products, width, 0, name == "softcap" and n == 0)
            for n, products in zip((0, 2, 3), PASSES.values(), strict=True)
        ]
        columns = ("Instructions for each HMMA", "Spill instructions")
        rows.append(
            {"Formula": LABELS.get(name, f"`{name}`")}
            | {k: ", ".join(p[k] for p in passes) for k in columns}
            | {"First use, s": f"{seconds:.1f}"}
        )
    print(f"Printed rules at width {width}: forward, dq, and dk with dv\n")
    print_table(rows)
    yield from worse_than_documented(rows)


def count_step(build: Path, folder: str) -> Iterator[str]:
    words = [f"w{number}" for number in range(23167)] * 5  # with <unk>, the paper's vocabulary
    random.Random(0).shuffle(words)
    Path(folder, "train.txt").write_text(" ".join(words))
    Path(folder, "valid.txt").write_text(" ".join(words[:300]))
    train = ["train", "--preset", "wiki", "--attention", "pn_fir_tau", "--steps", "2", "--data", folder]
    train += ["--out", str(Path(folder, "run")), "--force"]
    launches = trace(build, train, folder)
    last = max(launch.replay for launch in launches)
    step = [launch for launch in launches if launch.replay == last]
    operands: Counter[str] = Counter()
    for launch in step:
        operands[launch.kernel] += launch.operand_bytes
    print("| Launches | Operands, MB | Kernel |\n|---|---|---|")
    for kernel, total in operands.most_common():
        print(f"| {sum(launch.kernel == kernel for launch in step)} | {total / 1e6:.1f} | `{kernel}` |")
    print(f"\nA step of `wiki`: {len(step)} launches, over {operands.total() / 1e9:.2f} GB of operands")
    documented = re.search(r"(\d+)\s+launches[^.]*?([\d.]+)\s+GB", DOCS)
    if documented is None:
        yield "the docs do not give a step's launches and operands"
    elif len(step) > int(documented[1]) or operands.total() > 1.02e9 * float(documented[2]):
        yield f"a step of `wiki` is more than the {documented[1]} launches or {documented[2]} GB of the docs"


def main() -> None:
    parts = {"code": count_code, "formulas": count_formulas, "step": count_step}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(__doc__)
    faults: list[str] = []
    for name in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            faults += parts[name](Path(sys.argv[1]), folder)
        print()
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
