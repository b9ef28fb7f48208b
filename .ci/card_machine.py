"""Runs the programs of one stage of card.py before its deadline, and writes the stage's report and logs."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tarfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
GRACE_SECONDS = 5  # between asking a program to stop and killing it
NO_TEST_RAN = 5  # pytest's exit status
Words = list[str | Path]


@dataclass
class Setup:
    programs: Path
    peers: Path
    data: Path
    out: Path
    device: str
    patience: float  # multiplies every time limit


@dataclass
class Step:
    """One program. Its output goes straight to its log, so none is lost when it is stopped."""

    name: str
    log: Path
    outcome: str = "FAILED: the stage was stopped"
    seconds: float = 0
    output: list[str] = field(default_factory=list)

    def json_lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output if line.startswith('{"') and line.endswith("}")]


def ask_nvidia_smi(fields: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        words = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        return subprocess.check_output(words, text=True, timeout=20).partition("\n")[0]
    return ""


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Machine:
    """A step that fails is noted in the report, and the next one still runs."""

    def __init__(self, setup: Setup, stage: str, minutes: float, scratch: Path) -> None:
        self.setup = setup
        self.stage = stage
        self.scratch = scratch
        self.deadline = time.monotonic() + 60 * minutes * setup.patience
        self.on_gpu = setup.device == "cuda"
        self.card = (
            ask_nvidia_smi("name,compute_cap,driver_version") if self.on_gpu else "the CPU, as a rehearsal"
        )
        self.is_hopper = ", 9.0," in self.card
        self.steps: list[Step] = []
        self.figures: list[list[str]] = []
        self.running: list[subprocess.Popen[bytes]] = []
        self.lock = threading.RLock()  # steps may run side by side

    def library_path(self) -> str:
        """For our programs alone: the packed libraries, and cuBLAS from the toolkit or PyTorch."""
        wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
        folders = [self.setup.programs / "lib", TOOLKIT / "lib64", TOOLKIT / "lib", *wheels]
        return ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))

    def add_step(self, name: str) -> Step:
        with self.lock:
            file = f"{len(self.steps):03}-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:60]}.log"
            self.steps.append(Step(name, self.scratch / file))
            return self.steps[-1]

    def skip(self, name: str, reason: str) -> None:
        self.add_step(name).outcome = f"skipped: {reason}"

    def run(self, name: str, words: Words, seconds: float, **settings: str) -> Step:
        """Runs a program for at most `seconds`, with `settings` added to its environment."""
        step = self.add_step(name)
        started = time.monotonic()
        environment = os.environ | {"XDG_CACHE_HOME": str(self.scratch / "cache")} | settings
        if not self.on_gpu:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        with self.lock, step.log.open("a") as log:
            limit = min(seconds * self.setup.patience, self.deadline - started)
            if limit <= 0:
                step.outcome = "FAILED: no time was left to start it"
                return step
            print("$", *(f"{key}={value}" for key, value in settings.items()), *words, file=log, flush=True)
            # `timeout` stops the program and its children even if this script has been killed.
            timed = ["timeout", f"--kill-after={GRACE_SECONDS}", f"{limit + 0.01:.2f}", *words]
            process = subprocess.Popen(
                timed,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
            self.running.append(process)
        status = process.wait()
        with self.lock:
            kill_group(process)  # any children that it left behind
            self.running.remove(process)
            step.seconds = time.monotonic() - started
            step.output = step.log.read_text(errors="replace").splitlines()[1:]
            step.outcome = self.outcome_of(step, status, limit)
            print(f"{name}: {step.outcome}", flush=True)
            self.write_report()
        return step

    def outcome_of(self, step: Step, status: int, limit: float) -> str:
        if step.seconds >= limit:
            return "FAILED: out of time"
        if status == -signal.SIGKILL:
            return "FAILED: killed"
        if status == NO_TEST_RAN and " skipped in " in "".join(step.output[-1:]):
            return "skipped: it needs a package that is not installed"
        last_line = next((line for line in reversed(step.output) if line.strip("= ")), "")
        return "passed" if status == 0 else f"FAILED with status {status}: {last_line[:200]}"

    def ours(self, name: str, words: Words, seconds: float, hopper: bool = False, **settings: str) -> Step:
        """The same for one of Tacet's programs, perhaps with Hopper's kernels turned on."""
        if hopper:
            name += ", with Hopper's kernels"
        prefix = ["env", f"LD_LIBRARY_PATH={self.library_path()}"]
        return self.run(name, [*prefix, *words], seconds, TACET_HOPPER=str(int(hopper)), **settings)

    def tacet_words(self, *words: str | Path) -> Words:
        return [self.setup.programs / "tacet", *words, "--device", self.setup.device, "--json"]

    def tacet(self, name: str, words: Words, seconds: float, hopper: bool = False) -> dict[str, Any]:
        """The command's JSON; empty if it failed."""
        step = self.ours(name, self.tacet_words(*words), seconds, hopper)
        return step.json_lines()[-1] if step.outcome == "passed" else {}

    def figure(self, what: str, ours: float | None, peer: float | None = None, which: str = "") -> None:
        numbers = ["" if number is None else f"{number:.5g}" for number in (ours, peer)]
        self.figures.append([what, *numbers, which if peer is not None else ""])

    def stop(self) -> None:
        """Kills what is running, and lets nothing else start."""
        with self.lock:
            self.deadline = 0
            for process in self.running:
                kill_group(process)

    def failures(self) -> int:
        return sum(step.outcome.startswith("FAILED") for step in self.steps)

    def report(self) -> str:
        lines = [f"# Tacet on {self.card or 'an unknown card'}: {self.stage}", ""]
        lines += [
            f"{self.failures()} of {len(self.steps)} steps failed. Python is {sys.version.split()[0]}.",
            "",
        ]
        if self.figures:
            lines += ["| Figure | Tacet | Peer | Which peer |", "|---|---|---|---|"]
            lines += [f"| {' | '.join(row)} |" for row in self.figures] + [""]
        lines += ["| Step | Outcome | Seconds |", "|---|---|---|"]
        for step in sorted(self.steps, key=lambda step: not step.outcome.startswith("FAILED")):
            lines.append(f"| {step.name} | {step.outcome.replace('|', '/')} | {step.seconds:.0f} |")
        return "\n".join([*lines, ""])

    def write_report(self) -> None:
        """Called after every step, so that a machine which is taken away still leaves what it had."""
        with self.lock:
            (self.setup.out / f"{self.stage}.md").write_text(self.report())
            with tarfile.open(self.setup.out / f"{self.stage}-logs.tar.gz", "w:gz") as archive:
                for log in sorted(self.scratch.glob("*.log")):
                    archive.add(log, f"{self.stage}/{log.name}")
