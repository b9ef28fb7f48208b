"""Checks and measures Tacet on a GPU; docs/checking-a-card.md explains the stages.

Each stage has a deadline, goes on after a failure, and writes two files: STAGE.md and STAGE-logs.tar.gz.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from card_machine import Machine, Setup
from card_stages import MAIN_STAGES, STAGES


def run_stage(setup: Setup, name: str) -> bool:
    minutes, stage = STAGES[name]
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(setup, name, minutes, Path(scratch))

        def leave(number: int, _: object) -> None:
            machine.stop()
            sys.exit(128 + number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, leave)
        try:
            # Without a card the tests would run on the emulator, and pass.
            if machine.tacet("finding the device", ["list"], 60):
                stage(machine)
        except BaseException:
            machine.add_step("the remaining steps")  # which stays marked as stopped
            raise
        finally:
            machine.stop()
            machine.write_report()
        print(f"\n{machine.report()}\nThe report is {setup.out / name}.md", flush=True)
        return machine.failures() == 0


def main() -> int:
    parser = argparse.ArgumentParser("card", description=__doc__)
    deadlines = ", ".join(f"{name} ({minutes} min)" for name, (minutes, _) in STAGES.items())
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"{deadlines}; the first four by default")
    parser.add_argument(
        "--out", type=Path, default=os.environ.get("OUT", "runs/card"), help="the reports' folder"
    )
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu: a brief rehearsal")
    parser.add_argument(
        "--patience", type=float, default=1, help="multiplies every time limit, for a slow card"
    )
    for name in ("--programs", "--peers", "--data"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.stages if name not in STAGES]:
        parser.error(f"there is no stage '{unknown[0]}'; choose from {' '.join(STAGES)}")
    if not args.patience > 0:
        parser.error("--patience must be above 0")

    args.out.mkdir(parents=True, exist_ok=True)
    folders = (folder.resolve() for folder in (args.programs, args.peers, args.data, args.out))
    programs, peers, data, out = folders
    setup = Setup(programs, peers, data, out, args.device, args.patience)
    passed = [run_stage(setup, name) for name in args.stages or MAIN_STAGES]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
