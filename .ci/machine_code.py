"""Reads a cubin's machine code, and follows one interior tile through an attention kernel's main loop."""

import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

STEPS_IN_A_STAGE = 2  # where a kernel takes a stage of shared memory in several steps
LINE = re.compile(r"(?m)^(?:(?P<label>\.L_\w+):|\s+/\*[0-9a-f]+\*/\s+(?P<guard>@\S+ )?(?P<text>[^;]*);)")


@dataclass
class Block:
    """Instructions that run one after another, and the blocks that may follow."""

    code: list[str]
    successors: list[int]
    predicated: set[int] = field(default_factory=set)  # the places in `code` of those that may be skipped

    def count(self, pattern: str) -> int:
        return sum(re.match(pattern, instruction) is not None for instruction in self.code)


def basic_blocks(text: str) -> list[Block]:
    blocks = [Block([], [1])]
    labels: dict[str, int] = {}
    jumps: list[tuple[Block, str]] = []
    for line in LINE.finditer(text):
        if line["label"]:
            labels[line["label"]] = len(blocks)
        else:
            if line["guard"]:
                blocks[-1].predicated.add(len(blocks[-1].code))
            blocks[-1].code.append(line["text"])
            if not re.match(r"BRA|EXIT|RET|CALL.*\.L_", line["text"]):
                continue
            if target := re.search(r"\.L_\w+", line["text"]):
                jumps.append((blocks[-1], target[0]))
            if not line["guard"] and not re.search(r"\.DIV|\.CONV|P\d", line["text"]):
                blocks[-1].successors.clear()
        blocks.append(Block([], [len(blocks) + 1]))
    blocks[-1].successors.clear()
    for block, label in jumps:
        block.successors.append(labels[label])
    return blocks


class Kernel:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.blocks = basic_blocks(text)

    @property
    def registers(self) -> int:
        """The listing gives this only before compute capability 9.0."""
        return int(re.findall(r"SHI_REGISTERS=(\d+)", self.text)[0])

    def count(self, places: range, pattern: str) -> int:
        return sum(self.blocks[place].count(pattern) for place in places)

    def product_loops(self) -> list[range]:
        """The loops that hold a tensor-core instruction, outermost first."""
        ends: dict[int, int] = {}
        for place, block in enumerate(self.blocks):
            for successor in block.successors:
                # The code for a warp that has diverged lies after the kernel's end, and jumps back.
                if successor <= place and self.count(range(successor, place), "EXIT") == 0:
                    ends[successor] = place
        loops = (range(first, last + 1) for first, last in ends.items())
        return sorted((loop for loop in loops if self.count(loop, "HMMA")), key=len, reverse=True)

    def main_loop(self) -> tuple[range, range]:
        """The loop that fetches a stage, and the loop over that stage's steps, which may be empty."""
        loops = self.product_loops()
        outer = [loop for loop in loops if self.count(loop, "BAR")][-1]
        inner = [loop for loop in loops if loop != outer and loop[0] in outer]
        return outer, inner[0] if inner else range(0)

    def tile(self, wanted: Callable[[Block], int] = lambda _: 0) -> Block:
        """The shortest way round the main loop with every product, a whole fetch, and what is wanted."""
        outer, inner = self.main_loop()
        best: dict[int, tuple[tuple[int, ...], list[str]]] = {outer[0]: ((0, 0, 0, 0), [])}
        for place in outer:
            if place not in best:
                continue
            block = self.blocks[place]
            code = block.code * (STEPS_IN_A_STAGE if place in inner else 1)
            gain = (block.count("HMMA"), block.count("LDGSTS"), wanted(block), -len(code))
            way = tuple(a + b for a, b in zip(best[place][0], gain, strict=True)), best[place][1] + code
            for successor in block.successors:
                goal = -1 if successor == outer[0] else successor
                if (goal == -1 or goal > place) and (goal not in best or way[0] > best[goal][0]):
                    best[goal] = way
        return Block(best[-1][1], [])


def kernels_in(cubin: Path) -> Iterator[Kernel]:
    listing = subprocess.check_output(["nvdisasm", "--print-code", cubin], text=True)
    sections = listing.split("//--------------------- .text.")[1:]
    symbols = "\n".join(section.split(maxsplit=1)[0] for section in sections)
    names = subprocess.check_output(["c++filt"], input=symbols, text=True).splitlines()
    for name, section in zip(names, sections, strict=True):
        if found := re.match(r"void enter<(.*?) ?>\(", re.sub(r"tacet::|kernels::|cuda::", "", name)):
            yield Kernel(found[1], section)
        elif name.startswith("rule_kernel_"):  # of a formula
            yield Kernel(name, section)
