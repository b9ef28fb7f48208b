"""docs.py BUILD [PAGE...]: checks the Markdown pages against the code and the program.

The rules are in docs/guide/README.md.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
FENCE = re.compile(r"(?ms)^(?:<!-- (?P<mark>[^\n]*?) -->\n+)?```(?P<language>\w*)[^\n]*\n(?P<body>.*?)^```$")
LINK = re.compile(r'\[(?P<text>(?:`[^`]*`|[^][`])*)\]\((?P<target>[^)\s]+)(?:\s+"(?P<title>[^"]*)")?\)')
COMMAND = re.compile(r"(?:^|[\s`(])(?:\./run|(?:build/)?tacet) ([a-z][a-z-]*)([^`|;&#>\n]*)")
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
END_OF_SNIPPET = "\f"


@dataclass
class Block:
    line: int
    mark: str
    language: str
    body: str

    @property
    def is_snippet(self) -> bool:
        return self.language == "cpp" and not self.mark.startswith("excerpt:")


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = path.read_text()
        self.prose = FENCE.sub("", text)
        self.blocks = [
            Block(
                text.count("\n", 0, found.start("body")) + 1,
                found["mark"] or "",
                found["language"],
                found["body"],
            )
            for found in FENCE.finditer(text)
        ]

    def anchors(self) -> set[str]:
        """The headings, as GitHub spells them in a link."""
        headings = (LINK.sub(r"\g<text>", each) for each in re.findall(r"(?m)^#+ (.*)$", self.prose))
        return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def form_problems(page: Page) -> Iterator[str]:
    """What would show as raw marks, and what `link_problems` would therefore never see."""
    cells_above = 0
    for line in page.prose.splitlines():
        bare = re.sub(r"`[^`]*`|\$[^$]*\$|\\\|", "", LINK.sub("", line))
        if "](" in bare:
            yield f"a broken link in: {line}"
        if re.match(r"#+[^# ]", line):
            yield f"a heading without its space: {line}"
        cells = bare.count("|") if line.startswith("|") else 0
        if cells and (not line.endswith("|") or cells_above not in (0, cells)):
            yield f"a row that does not fit its table: {line}"
        cells_above = cells


def link_problems(page: Page) -> Iterator[str]:
    for link in LINK.finditer(page.prose):
        if re.match(r"[a-z]+:", link["target"]):
            continue
        name, _, anchor = unquote(link["target"]).partition("#")
        target = page.path.parent / name if name else page.path
        if not target.exists():
            yield f"no file {name}"
        elif anchor and (target.suffix != ".md" or anchor not in Page(target).anchors()):
            yield f"no heading {link['target']}"
        elif target.is_file() and target.suffix not in (".md", ".png", ".svg"):
            source = target.read_text(errors="replace")
            if link["title"] and link["title"] not in source:
                yield f'{name} does not hold "{link["title"]}"'
            for code in re.findall(r"`([^`]+)`", link["text"]):
                words = [] if code.removeprefix("./") in str(target.resolve()) else re.findall(r"\w+", code)
                if not all(re.search(rf"\b{word}\b", source) for word in words):
                    yield f"{name} does not hold `{code}`"


@functools.cache
def help_of(program: Path, command: str) -> str:
    """Empty for a command that does not exist."""
    return subprocess.run([program, command, "--help"], capture_output=True, text=True, check=False).stdout


def command_problems(page: Page, program: Path) -> Iterator[str]:
    shell = [block.body.replace("\\\n", " ") for block in page.blocks if block.language in ("sh", "bash")]
    for command, rest in COMMAND.findall("\n".join(shell + re.findall(r"(?m)`[^`\n]+`|^    .*", page.prose))):
        if command in ("build", "test"):
            continue
        known = help_of(program, command)
        if not known:
            yield f"tacet has no command {command}"
        for flag in set(re.findall(r"--[\w-]+", rest)) - set(re.findall(r"--[\w-]+", known)):
            yield f"tacet {command} has no flag {flag}"


def missing_from_excerpt(block: Block) -> str:
    """The first line that the file lacks, or nothing."""
    path = ROOT / block.mark.removeprefix("excerpt:").strip()
    source = iter(path.read_text().splitlines() if path.is_file() else [])
    for line in map(str.strip, block.body.splitlines()):
        if line not in ("", "// …", "# …") and not any(line == each.strip() for each in source):
            return line
    return ""


def agrees(shown: str, printed: str) -> bool:
    """Whether a line of the page occurs in the output, with numbers equal to the digits that it shows."""
    pieces = NUMBER.split(" ".join(shown.split()))
    pattern = NUMBER.pattern.join(map(re.escape, pieces[::2]))
    for line in printed.splitlines():
        for found in re.finditer(rf"(?=(?<![\d.-]){pattern})", " ".join(line.split())):
            if all(map(rounds_to, found.groups(), pieces[1::2])):
                return True
    return False


def rounds_to(printed: str, shown: str) -> bool:
    digits, _, exponent = shown.partition("e")
    last_place = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(float(printed) - float(shown)) <= 0.5001 * last_place


def build_snippets(pages: list[Page], build: Path) -> None:
    """One program holds every page's C++; its argument says whose to run."""
    includes = ["#include <tacet/tacet.h>", "#include <cmath>", "#include <cstdio>", "#include <cstdlib>"]
    body = []
    for number, page in enumerate(pages):
        body.append(f"if (std::atoi(words[1]) == {number}) {{")
        for block in page.blocks:
            if block.is_snippet:
                includes += re.findall(r"(?m)^#include.*", block.body)
                code = re.sub(r"(?m)^#include.*", "", block.body)
                body += [f'#line {block.line} "{page.path}"', code, f"std::putchar({ord(END_OF_SNIPPET)});"]
        body.append("}")
    text = "\n".join([*includes, "using namespace tacet;", "int main(int, char** words) {", *body, "}\n"])
    source = build / "snippets.cpp"
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    subprocess.run(["cmake", "--build", build, "--target", "tacet_snippets"], check=True)


def block_problems(page: Page, number: int, build: Path, folder: Path) -> Iterator[str]:
    def run(*command: str) -> str:
        environment = {**os.environ, "PATH": f"{build}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600, check=True
        ).stdout

    (folder / "run").symlink_to(build / "tacet")
    snippet_outputs: list[str] = []
    printed = ""
    for block in page.blocks:
        try:
            if block.is_snippet:
                snippet_outputs = snippet_outputs or run("tacet_snippets", str(number)).split(END_OF_SNIPPET)
                printed = snippet_outputs.pop(0)
            elif block.mark == "run":
                printed = run(
                    *(["python3"] if block.language == "python" else ["bash", "-e"]), "-c", block.body
                )
        except subprocess.CalledProcessError as failure:
            yield f"line {block.line}: exit status {failure.returncode}\n{failure.stderr}"
            return
        if block.mark == "output":
            wrong = [line for line in block.body.splitlines() if line.strip() and not agrees(line, printed)]
            if wrong:
                yield f"line {block.line}: '{wrong[0]}' was not printed, but this was:\n{printed}"
        elif block.mark.startswith("excerpt:") and (line := missing_from_excerpt(block)):
            yield f"line {block.line}: the source does not go on with '{line}'"


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    names = (
        sys.argv[2:] or subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    )
    pages = [Page(ROOT / name) for name in names]
    build_snippets(pages, build)
    count = 0
    for number, page in enumerate(pages):
        with tempfile.TemporaryDirectory() as folder:
            problems = [*form_problems(page), *link_problems(page), *command_problems(page, build / "tacet")]
            problems += block_problems(page, number, build, Path(folder))
        for problem in problems:
            print(f"{names[number]}: {problem}", flush=True)
        count += len(problems)
    print(f"docs: {len(pages)} pages, {count} problems")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
