"""The examples of docs/python.md, which form one script."""

import re
from pathlib import Path

import pytest
from support import run_python


def test_the_examples_run_and_print_what_the_page_says(tmp_path):
    pytest.importorskip("transformers")
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    examples = re.findall(r"(?ms)^```python\n(.*?)^```$", page)
    promised = re.findall(r"(?m)^print\(.*\) +# (.*)$", "".join(examples))
    assert promised
    assert run_python(tmp_path, "".join(examples)).splitlines() == promised
