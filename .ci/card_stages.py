"""The stages of card.py, and the running of programs within a stage's time."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

STAGE_SECONDS = 450
GRACE_SECONDS = 20  # between the request to stop, on which training saves, and the kill
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
WARM_START = "pn_fir_tau:start=-1:warm=1200"


@dataclass
class Setup:
    programs: Path
    peers: Path
    data: Path
    out: Path
    device: str


@dataclass
class Result:
    outcome: str = "passed"
    seconds: float = 0
    figures: list[list[str]] = field(default_factory=list)  # what, ours, the peer's, and which peer


class Skipped(Exception):
    pass


class Machine:
    """Runs the programs of one stage. One that fails marks the stage, and the next still runs."""

    def __init__(self, setup: Setup, stage: str) -> None:
        self.setup = setup
        self.stage = stage
        self.on_gpu = setup.device == "cuda"
        self.result = Result()
        self.started = time.monotonic()
        self.log = setup.out / f"{stage}.log"
        self.log.write_text("")

    def run_stage(self, stage: Callable[["Machine"], None]) -> Result:
        try:
            stage(self)
        except Skipped as reason:
            self.result.outcome = f"skipped: {reason}"
        self.result.seconds = time.monotonic() - self.started
        return self.result

    def fail(self, why: str) -> None:
        if self.result.outcome == "passed":
            self.result.outcome = f"FAILED: {why}".replace("|", "/")

    def environment(self, ours: bool) -> dict[str, str]:
        """Our programs get the packed libraries, and cuBLAS from the toolkit or else from PyTorch."""
        settings = dict(os.environ)
        # Training alone stops for a kernel that differs. The other stages are there to say how far it does.
        settings["TACET_GPU_CHECK"] = "1" if self.stage.startswith(("wiki-", "char-")) else "0"
        if self.stage.startswith("hopper-"):
            settings["TACET_HOPPER"] = "1"
        if not self.on_gpu:
            settings["CUDA_VISIBLE_DEVICES"] = ""
        if ours:
            wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
            folders = [self.setup.programs / "lib", TOOLKIT / "lib64", TOOLKIT / "lib", *wheels]
            settings["LD_LIBRARY_PATH"] = ":".join(
                filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")])
            )
        return settings

    def run(self, *words: str | Path, ours: bool = True) -> list[str]:
        """The lines that the program printed, even if it failed or ran out of time."""
        left = self.started + STAGE_SECONDS - time.monotonic()
        if left <= 0:
            self.fail("out of time")
            return []
        with self.log.open("a") as log:
            print("$", *words, file=log, flush=True)
            process = subprocess.Popen(
                words,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self.environment(ours),
                start_new_session=True,
            )
            try:
                output = process.communicate(timeout=left)[0]
            except subprocess.TimeoutExpired:
                self.fail("out of time")
                output = stop(process)
            except KeyboardInterrupt:
                stop(process)
                raise
            log.write(output)
        if process.returncode != 0:
            self.fail([line for line in self.log.read_text().splitlines() if line.strip("= ")][-1][:200])
        return output.splitlines()

    def tacet(self, *words: str | Path) -> dict[str, Any]:
        lines = self.run(self.setup.programs / "tacet", *words, "--device", self.setup.device, "--json")
        return json.loads(lines[-1]) if lines else {}

    def peer(self, *words: str) -> list[dict[str, Any]]:
        lines = self.run(sys.executable, self.setup.peers / "peer_bench.py", *words, ours=False)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def hardware(self) -> str:
        """Stops the script if there is no card, since the tests would then pass on the emulator."""
        found = self.tacet("bench", "attention", "--shape", "1,1,16,16", "--rounds", "1", "--dtype", "f32")
        if found:
            return str(found["hardware"])
        if "cannot use --device" in self.log.read_text():
            sys.exit(f"{self.log.read_text().splitlines()[-1]}\nRehearse on the CPU with --device cpu.")
        return "a card on which attention fails; see hardware.log"

    def figure(self, what: str, ours: float | None, peer: float | None, which: str) -> None:
        numbers = ["" if number is None else f"{number:.5g}" for number in (ours, peer)]
        if self.stage.startswith("hopper-"):
            what = f"with Hopper's kernels: {what}"
        self.result.figures.append([what, *numbers, which])


def stop(process: "subprocess.Popen[str]") -> str:
    """Asks a program and its children to stop, then makes them. Returns what it printed."""
    os.killpg(process.pid, signal.SIGTERM)
    try:
        return process.communicate(timeout=GRACE_SECONDS)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()[0]


def tests(machine: Machine) -> None:
    machine.run(machine.setup.programs / "tacet_tests", "[gpu]~[.]")
    if not machine.on_gpu and machine.result.outcome == "passed":
        machine.result.outcome = "passed, on the emulator"


def sanitize(tool: str, cases: str, machine: Machine) -> None:
    if not machine.on_gpu:
        raise Skipped("it needs a card")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(TOOLKIT / "bin/compute-sanitizer")
    if sanitizer is None:
        raise Skipped("there is no compute-sanitizer")
    machine.run(
        sanitizer, "--tool", tool, "--error-exitcode", "1", machine.setup.programs / "tacet_tests", cases
    )


def oracle(machine: Machine) -> None:
    script = machine.setup.peers / "check_attend.py"
    # The packed libraries are for tacet alone, and must not reach PyTorch.
    libraries = machine.environment(True)["LD_LIBRARY_PATH"]
    words = ["--device", machine.setup.device, "--libraries", libraries]
    lines = machine.run(sys.executable, script, machine.setup.programs / "tacet", *words, ours=False)
    if machine.result.outcome == "passed":
        machine.result.outcome = f"passed: {lines[-1]}"


def python(machine: Machine) -> None:
    """The Python package's tests. The build folder holds the package, and pytest among its tools."""
    path = f"PYTHONPATH={machine.setup.programs / 'python'}:{machine.setup.programs / 'tools'}"
    words = ["-m", "pytest", "--quiet", "-p", "no:cacheprovider", f"--device={machine.setup.device}"]
    suite = machine.setup.peers.parent / "python"
    lines = machine.run("env", path, sys.executable, *words, suite, ours=False)
    if machine.result.outcome == "passed":
        machine.result.outcome = f"passed: {lines[-1]}"


def compare(machine: Machine, what: str, ours: dict[str, Any], peers: dict[str, dict[str, float]]) -> None:
    """Sets each of our variants beside the fastest of PyTorch's ways to compute it."""
    times = {row["attention"]: row["ms"] for row in ours.get("rows", [])}
    for variant, ways in peers.items():
        best = min(ways, key=ways.__getitem__, default="none ran")
        machine.figure(f"{what}, `{variant}`, ms", times.get(variant), ways.get(best), f"PyTorch, {best}")


def attention(shape: str, machine: Machine) -> None:
    softmax, power_norm = (
        (["cudnn", "flash", "flex"], ["pn_compiled"]) if machine.on_gpu else (["flash"], ["pn_eager"])
    )
    if not machine.on_gpu and shape != "paper":
        raise Skipped("too large for a rehearsal")
    ours = machine.tacet("bench", "attention", "--attention", "sm,pn_fir_tau", "--shape", shape)
    rows = machine.peer("attention", "--shapes", shape, "--peers", ",".join(softmax + power_norm))
    times = {row["peer"]: row["ms"] for row in rows if "ms" in row}
    families = {"sm": softmax, "pn_fir_tau": power_norm}
    peers = {variant: {way: times[way] for way in ways if way in times} for variant, ways in families.items()}
    compare(machine, f"attention at `{shape}`", ours, peers)


def formulas(machine: Machine) -> None:
    """`clipped` and `stick` take the general path, and the rest a printed rule."""
    shape, names = ("char", "alibi,softcap,fox,relun,clipped,stick") if machine.on_gpu else ("paper", "alibi")
    ours = machine.tacet("bench", "attention", "--attention", names, "--shape", shape)
    mode = "graph" if machine.on_gpu else "eager"
    rows = machine.peer("formulas", "--shapes", shape, "--formulas", names, "--modes", mode)
    peers = {row["formula"]: {mode: row["ms"]} if "ms" in row else {} for row in rows}
    compare(machine, f"attention at `{shape}`", ours, peers)


def step(preset: str, machine: Machine) -> None:
    if not machine.on_gpu and preset != "wiki":
        raise Skipped("too large for a rehearsal")
    preset = preset if machine.on_gpu else "tiny"
    ours = machine.tacet("bench", "step", "--attention", "sm,pn_fir_tau", "--preset", preset)
    rows = machine.peer("step", "--models", preset, "--modes", "graph" if machine.on_gpu else "eager")
    peers = {
        variant: {row["mode"]: row["ms"] for row in rows if row["variant"] == variant and "ms" in row}
        for variant in ("sm", "pn_fir_tau")
    }
    compare(machine, f"a step of `{preset}`", ours, peers)


def train(machine: Machine, preset: str, variant: str, text: str) -> dict[str, Any]:
    data = machine.setup.data / text
    if not data.exists():
        raise Skipped(f"there is no {text}; TACET_DATA names its folder")
    brief = [] if machine.on_gpu else ["--steps", "4", "--batch", "2", "--layers", "1"]
    run = machine.setup.programs / "runs" / f"{machine.stage}-{machine.setup.device}"
    found = machine.tacet(
        "train", "--preset", preset, "--attention", variant, "--data", data, "--out", run, "--resume", *brief
    )
    if found and brief:
        machine.result.outcome = "passed, as four steps of one layer"
    if found.get("finished"):
        shutil.rmtree(run)  # so that a later build trains anew
    return found


def wiki(variant: str, published: float | None, machine: Machine) -> None:
    found = train(machine, "wiki", variant, "wikitext-2")
    perplexity = math.exp(found["test_loss"]) if found else None
    machine.figure(
        f"`wiki`, `{variant}`, test perplexity", perplexity, published, "the paper" if published else ""
    )


def char(variant: str, published: float | None, machine: Machine) -> None:
    loss = train(machine, "char", variant, "tinyshakespeare/input.txt").get("best_valid_loss")
    machine.figure(
        f"`char`, `{variant}`, best validation loss", loss, published, "nanoGPT" if published else ""
    )


SPREAD = "Every rule matches the CPU on every mma policy,the fused MLP*,[gpu_training]"
STAGES: dict[str, Callable[[Machine], None]] = {
    "tests": tests,
    "memcheck": partial(sanitize, "memcheck", "[gpu_attention]~[.],[gpu_rows]~[.],[gpu_training]~[.]"),
    "racecheck": partial(sanitize, "racecheck", SPREAD),
    "synccheck": partial(sanitize, "synccheck", SPREAD),
    "oracle": oracle,
    "python": python,
    **{
        f"attention-{shape}": partial(attention, shape)
        for shape in ("paper", "char", "gpt2", "long64", "long128")
    },
    "formulas": formulas,
    **{f"step-{preset}": partial(step, preset) for preset in ("wiki", "char", "gpt2")},
    "wiki-sm": partial(wiki, "sm", 117.13),
    "wiki-sm_fir": partial(wiki, "sm_fir", None),
    "wiki-pn_fir_tau": partial(wiki, "pn_fir_tau", 114.80),
    "wiki-warm-start": partial(wiki, WARM_START, None),
    "char-sm": partial(char, "sm", 1.47),
    "char-pn_fir_tau": partial(char, "pn_fir_tau", None),
    "hopper-tests": tests,
    "hopper-memcheck": partial(sanitize, "memcheck", "[hopper]"),
    "hopper-attention-gpt2": partial(attention, "gpt2"),
    "hopper-attention-long128": partial(attention, "long128"),
    "hopper-step-gpt2": partial(step, "gpt2"),
}
