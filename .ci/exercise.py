"""exercise.py CLONE: does in that clone what docs/new-variant.md tells its reader to do."""

import re
import subprocess
import sys
from pathlib import Path

from docs import Page


def edit(clone: Path, difference: str) -> None:
    """The first line names a file. Each `-` line is text in it, to be replaced by the `+` lines after it."""
    name, _, changes = difference.partition("\n")
    path = clone / name.strip()
    text = path.read_text()
    for old, new in re.findall(r"(?m)^-(.*)\n((?:\+.*\n)*)", changes):
        if text.count(old) != 1:
            sys.exit(f"{path} should hold '{old}' once")
        text = text.replace(old, "\n".join(line[1:] for line in new.splitlines()))
    path.write_text(text)


def main() -> None:
    clone = Path(sys.argv[1])
    for block in Page(clone / "docs/new-variant.md").blocks:
        if block.language == "diff":
            edit(clone, block.body)
        elif block.language == "sh":
            subprocess.run(["bash", "-ex", "-c", block.body], cwd=clone, check=True)
    for variant in ("sm_cos", "relu2"):
        audit = subprocess.check_output(["./run", "audit", variant, "--json"], cwd=clone, text=True)
        if not re.search(r'"gradients_ok": ?true', audit):
            sys.exit(f"the audit of {variant} failed: {audit}")


if __name__ == "__main__":
    main()
