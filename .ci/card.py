"""Checks and measures Tacet on a GPU, and writes one report with each figure beside its peer's.

It goes on after a failure. Each stage ends within eight minutes and may be run alone; the report keeps
what the other stages found before. A training stage that runs out of time goes on when it is run again.
"""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from card_stages import STAGES, Machine, Result, Setup


def markdown(hardware: str, results: dict[str, Result]) -> str:
    lines = [f"# Tacet on {hardware}", "", "| Stage | Outcome | Seconds |", "|---|---|---|"]
    lines += [f"| {name} | {result.outcome} | {result.seconds:.0f} |" for name, result in results.items()]
    lines += ["", "| Figure | Tacet | Peer | Which |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(row)} |" for result in results.values() for row in result.figures]
    return "\n".join([*lines, "", "Each stage's whole output is in its `.log` file.", ""])


def main() -> int:
    parser = argparse.ArgumentParser("card", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"all, or some of: {' '.join(STAGES)}")
    parser.add_argument(
        "--out", type=Path, default=os.environ.get("OUT", "runs/card"), help="the report's folder"
    )
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu: a brief rehearsal")
    for name in ("--programs", "--peers", "--data"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.stages if name not in STAGES]:
        parser.error(f"there is no stage '{unknown[0]}'; choose from {' '.join(STAGES)}")

    args.out.mkdir(parents=True, exist_ok=True)
    setup = Setup(args.programs.resolve(), args.peers.resolve(), args.data.resolve(), args.out, args.device)
    hardware = Machine(setup, "hardware").hardware()
    record = args.out / "report.json"
    earlier = json.loads(record.read_text()) if record.exists() else {}
    results = {name: Result(**found) for name, found in earlier.get(hardware, {}).items()}
    for name in args.stages or STAGES:
        print(f"== {name}", flush=True)
        results[name] = Machine(setup, name).run_stage(STAGES[name])
        results = {each: results[each] for each in STAGES if each in results}
        record.write_text(json.dumps(earlier | {hardware: {n: asdict(r) for n, r in results.items()}}))
        (args.out / "report.md").write_text(markdown(hardware, results))
    print(f"\n{markdown(hardware, results)}\nThe report is {args.out / 'report.md'}")
    return int(any(results[name].outcome.startswith("FAILED") for name in args.stages or STAGES))


if __name__ == "__main__":
    sys.exit(main())
