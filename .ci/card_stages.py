"""The stages of card.py. When the CPU stands in for a card, each does the same steps on less work."""

import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from card_machine import TOOLKIT, Machine, Words

VARIANTS = "sm,pn_fir_tau"
SHAPES = ("paper", "char", "gpt2", "long64", "long128")
PRESETS = ("wiki", "char", "gpt2")
# One small call for each way in which the GPU computes attention. The last two are formulas.
POLICIES = {
    "tensor cores": ["--attention", "pn_fir_tau"],
    "f32": ["--attention", "pn_fir_tau", "--dtype", "f32"],
    "a compiled rule": ["--attention", "alibi"],
    "the general path": ["--attention", "stick"],
}
# The preset, the variant, and the published figure if there is one.
TRAININGS = (
    ("wiki", "sm", 117.13),
    ("wiki", "sm_fir", None),
    ("wiki", "pn_fir_tau", 114.80),
    ("wiki", "pn_fir_tau:start=-1:warm=1200", None),
    ("char", "pn_fir_tau", None),
    ("char", "sm", 1.47),
)


def side_by_side(jobs: Iterable[Callable[[], object]]) -> None:
    """Each job is expected to use two cores."""
    workers = min(max(len(os.sched_getaffinity(0)) // 2, 1), 8)
    with ThreadPoolExecutor(workers) as pool:
        for job in [pool.submit(job) for job in jobs]:
            job.result()


def hopper_settings(machine: Machine) -> tuple[bool, ...]:
    return (False, True) if machine.is_hopper else (False,)


def run_tests(machine: Machine, tags: str, hopper: bool) -> None:
    """Each case has a process of its own, since one fault on a card ruins the rest of its process."""
    program = machine.setup.programs / "tacet_tests"
    # Catch2's exit status is the number of names, which is no failure.
    listing: Words = ["sh", "-c", '"$0" --list-test-names-only "$1"; [ $? -lt 126 ]', program, tags]
    listed = machine.ours(f"listing the tests {tags}", listing, 30)
    if not listed.output:
        listed.outcome = "FAILED: it found no test"

    def run_case(name: str) -> None:
        escaped = re.sub(r"[\\,\[\]]", r"\\\g<0>", name)
        machine.ours(name, [program, "--warn", "NoTests", escaped], 60, hopper, OMP_NUM_THREADS="2")

    if listed.outcome == "passed":
        side_by_side(partial(run_case, name) for name in listed.output)


def bench(machine: Machine, what: str, words: Words, hopper: bool = False) -> dict[str, float]:
    """The milliseconds of each variant."""
    found = machine.tacet(f"timing {what}", ["bench", *words], 60, hopper)
    return {row["attention"]: row["ms"] for row in found.get("rows", [])}


def kernels(machine: Machine) -> None:
    """The GPU's tests, and then `bench` at every shape and preset."""
    run_tests(machine, "[gpu]~[.]" if machine.on_gpu else "[gpu_rows]~[.]", hopper=False)
    if machine.is_hopper:
        run_tests(machine, "[gpu_attention]~[.]", hopper=True)
    shapes, presets = (SHAPES, PRESETS) if machine.on_gpu else (("1,2,64,16",), ("tiny",))
    works: dict[str, Words] = {f"attention at `{shape}`": ["attention", "--shape", shape] for shape in shapes}
    works |= {f"a step of `{preset}`": ["step", "--preset", preset] for preset in presets}
    for hopper in hopper_settings(machine):
        remark = ", with Hopper's kernels" if hopper else ""
        for what, words in works.items():
            for variant, ms in bench(machine, what, [*words, "--attention", VARIANTS], hopper).items():
                machine.figure(f"{what}{remark}, `{variant}`, ms", ms)


def run_under(machine: Machine, tool: list[str], name: str, words: Words, hopper: bool) -> None:
    """Runs `bench attention` under one of NVIDIA's tools. In a rehearsal it runs alone."""
    path = shutil.which(tool[0]) or shutil.which(TOOLKIT / "bin" / tool[0])
    command = machine.tacet_words("bench", "attention", "--rounds", "1", *words)
    if not machine.on_gpu:
        machine.ours(f"{name}, without {tool[0]}", command, 60)
    elif path is None:
        machine.skip(name, f"there is no {tool[0]}")
    else:
        machine.ours(name, [path, *tool[1:], *command], 90, hopper)


def tools(machine: Machine) -> None:
    """compute-sanitizer on one call of each policy, and then a profile of the attention kernels."""
    cases = [(policy, words, False) for policy, words in POLICIES.items()]
    if machine.is_hopper:
        cases.append(("tensor cores", POLICIES["tensor cores"], True))

    def sanitize(policy: str, words: list[str], hopper: bool) -> None:
        for check in ("memcheck", "racecheck"):
            tool = ["compute-sanitizer", "--tool", check, "--error-exitcode", "1"]
            run_under(machine, tool, f"{check}, {policy}", [*words, "--shape", "1,2,200,64"], hopper)

    side_by_side(partial(sanitize, *case) for case in cases)
    profiler = ["ncu", "--clock-control", "none", "--set", "detailed", "--launch-count", "3"]
    profiler += ["--kernel-name-base", "demangled", "--kernel-name", "regex:(Forward|Queries|Keys)Kernel"]
    for hopper in hopper_settings(machine):
        for shape in ("gpt2", "long128") if machine.on_gpu else ("1,2,64,16",):
            words: Words = ["--attention", "pn_fir_tau", "--shape", shape]
            # This runs the first-use check, whose small launches would otherwise be the ones profiled.
            if bench(machine, f"attention at `{shape}`", ["attention", *words], hopper):
                run_under(machine, profiler, f"a profile at `{shape}`", words, hopper)


def training(machine: Machine) -> None:
    """The papers' language models, at their own size."""
    brief = [] if machine.on_gpu else ["--steps", "2", "--batch", "1", "--layers", "1", "--width", "12"]
    for number, (preset, variant, published) in enumerate(TRAININGS):
        name = f"`{preset}`, `{variant}`"
        data = machine.setup.data / ("wikitext-2" if preset == "wiki" else "tinyshakespeare/input.txt")
        if not data.exists():
            machine.skip(name, f"there is no {data}; TACET_DATA names its folder")
            continue
        words: Words = ["train", "--preset", preset, "--attention", variant, "--data", data, *brief]
        found = machine.tacet(name, [*words, "--out", machine.scratch / f"run-{number}"], 180)
        if not machine.on_gpu:
            name += ", after two steps of a far smaller model"
        if found and preset == "wiki":
            machine.figure(f"{name}, test perplexity", math.exp(found["test_loss"]), published, "the paper")
        elif found:
            machine.figure(f"{name}, best validation loss", found["best_valid_loss"], published, "nanoGPT")


def time_pytorch(machine: Machine, what: str, words: Words, seconds: float) -> list[dict[str, Any]]:
    command: Words = [sys.executable, machine.setup.peers / "peer_bench.py", *words]
    step = machine.run(f"timing PyTorch: {what}", command, seconds)
    return [row for row in step.json_lines() if "ms" in row]


def pytorch(machine: Machine) -> None:
    """Attention beside PyTorch's fastest softmax, and then the Python package's tests, file by file."""
    for shape in ("gpt2", "long128") if machine.on_gpu else ("paper",):
        what = f"attention at `{shape}`"
        ours = bench(machine, what, ["attention", "--shape", shape, "--attention", VARIANTS])
        peers = "cudnn,flash,efficient" if machine.on_gpu else "flash"
        rows = time_pytorch(machine, what, ["attention", "--shapes", shape, "--peers", peers], 45)
        best = min(rows, key=lambda row: row["ms"], default={})
        for variant in VARIANTS.split(","):
            machine.figure(
                f"{what}, `{variant}`, ms", ours.get(variant), best.get("ms"), f"softmax, {best.get('peer')}"
            )

    path = f"{machine.setup.programs / 'python'}:{machine.setup.programs / 'tools'}"
    pytest: Words = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", "-m", "not slow"]

    def run_file(file: str) -> None:
        words = [*pytest, machine.setup.peers.parent / "python" / file, f"--device={machine.setup.device}"]
        machine.run(file, words, 200, PYTHONPATH=path, OMP_NUM_THREADS="2", HF_HUB_OFFLINE="1")

    files = sorted(file.name for file in (machine.setup.peers.parent / "python").glob("test_*.py"))
    side_by_side(partial(run_file, file) for file in files)


def oracle(machine: Machine) -> None:
    """Every variant against PyTorch. The first-use check is off, so that it can say how far a kernel errs."""
    words: Words = [sys.executable, machine.setup.peers / "check_attend.py", machine.setup.programs / "tacet"]
    words += ["--device", machine.setup.device, "--libraries", machine.library_path()]
    words += [] if machine.on_gpu else ["--only", "pn_fir"]
    for hopper in hopper_settings(machine):
        name = "the oracle, with Hopper's kernels" if hopper else "the oracle"
        step = machine.run(name, words, 480, TACET_GPU_CHECK="0", TACET_HOPPER=str(int(hopper)))
        if step.outcome == "passed":
            step.outcome = f"passed: {step.output[-1]}"


def compiled_pytorch(machine: Machine) -> None:
    """Training steps and formulas beside torch.compile, which takes minutes to compile them."""
    mode = "graph" if machine.on_gpu else "eager"

    def compare(what: str, ours: Words, theirs: Words, key: str) -> None:
        times = bench(machine, what, ours)
        peers = {row[key]: row["ms"] for row in time_pytorch(machine, what, [*theirs, "--modes", mode], 240)}
        for variant, ms in times.items():
            machine.figure(f"{what}, `{variant}`, ms", ms, peers.get(variant), f"PyTorch, {mode}")

    for preset in PRESETS if machine.on_gpu else ("tiny",):
        ours: Words = ["step", "--preset", preset, "--attention", VARIANTS]
        compare(f"a step of `{preset}`", ours, ["step", "--models", preset], "variant")
    shape, names = ("char", "alibi,softcap,fox,relun,clipped,stick") if machine.on_gpu else ("paper", "alibi")
    ours = ["attention", "--shape", shape, "--attention", names]
    compare(f"attention at `{shape}`", ours, ["formulas", "--shapes", shape, "--formulas", names], "formula")


# Each with its deadline in minutes.
STAGES: dict[str, tuple[int, Callable[[Machine], None]]] = {
    "kernels": (5, kernels),
    "tools": (5, tools),
    "training": (7, training),
    "pytorch": (5, pytorch),
    "oracle": (8, oracle),
    "compiled-pytorch": (8, compiled_pytorch),
}
MAIN_STAGES = list(STAGES)[:4]
