"""notebook.py FILE: runs a notebook's cells in order. They must be plain Python, with no `!` or `%` lines."""

import json
import sys
from pathlib import Path

names = {"__name__": "__main__"}
for number, cell in enumerate(json.loads(Path(sys.argv[1]).read_text())["cells"]):
    if cell["cell_type"] == "code":
        exec(compile("".join(cell["source"]), f"cell {number}", "exec"), names)
