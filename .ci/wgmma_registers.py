"""wgmma_registers.py CUBIN...: looks in Hopper's machine code for a fault of ptxas 12.0 to 13.1.

A `wgmma` may read its first factor from registers. If a kernel loads those once before its loop, as one might
load the queries, ptxas can also use them for the weights inside the loop. The PTX is right and ptxas gives no
warning, but every tile after the first is wrong.

So this finds every instruction that may have written such a register last. It fails if one is a load and
another is not, or if the files hold no kernel with a `wgmma`. It needs nvdisasm on the PATH.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from machine_code import Kernel, kernels_in

LOADS = {"LDSM", "LDS", "LDG"}
# An instruction's result is its first operand, or its second after a predicate. These only read theirs.
RESULT = re.compile(r"(?!BRX|RET|CALL|WARPSYNC|BAR|NANOSLEEP)(?P<name>\S+) (?:P\w+, )?R(?P<first>\d+)\b")
FACTOR_IN_REGISTERS = re.compile(r"HGMMA\S* R\d+, R(\d+), gdesc")


def registers_written(instruction: str) -> range:
    result = RESULT.match(instruction)
    if result is None:
        return range(0)
    name = result["name"]
    if shape := re.match(r"HGMMA\.64x(\d+)x", name):
        count = int(shape[1]) // 2
    elif re.search(r"\.128|^HMMA|^LDSM.*\.4$", name):
        count = 4
    elif re.search(r"\.64|WIDE|^CS2R$|^LDSM.*\.2$", name):
        count = 2
    else:
        count = 1
    return range(int(result["first"]), int(result["first"]) + count)


def last_writers(kernel: Kernel, register: int, start: int, before: int) -> set[str]:
    """The instructions that may be the last to write the register before this place in the block `start`."""
    writers = set()
    visited = set()
    waiting = [(start, before)]
    while waiting:
        place, end = waiting.pop()
        block = kernel.blocks[place]
        for line in reversed(range(end)):
            if register in registers_written(block.code[line]):
                writers.add(re.split(r"[. ]", block.code[line])[0])
                if line not in block.predicated:
                    break
        else:
            for earlier, other in enumerate(kernel.blocks):
                if place in other.successors and earlier not in visited:
                    visited.add(earlier)
                    waiting.append((earlier, len(other.code)))
    return writers


def faults_of(kernel: Kernel) -> Iterator[str]:
    for place, block in enumerate(kernel.blocks):
        for line, instruction in enumerate(block.code):
            factor = FACTOR_IN_REGISTERS.match(instruction)
            for register in range(int(factor[1]), int(factor[1]) + 4) if factor else ():
                writers = last_writers(kernel, register, place, line)
                if writers & LOADS and writers - LOADS:
                    others = ", ".join(sorted(writers - LOADS))
                    yield f"R{register} is loaded for a wgmma, and overwritten by {others}"


def main() -> int:
    kernels = [
        kernel
        for cubin in sys.argv[1:]
        for kernel in kernels_in(Path(cubin))
        if any(block.count("HGMMA") for block in kernel.blocks)
    ]
    wrong = 0
    for kernel in kernels:
        if fault := next(faults_of(kernel), None):
            wrong += 1
            print(f"{kernel.name}: {fault}")
    print(
        f"{wrong} of {len(kernels)} kernels with wgmma are miscompiled"
        if kernels
        else "found no kernel with wgmma"
    )
    return int(wrong > 0 or not kernels)


if __name__ == "__main__":
    sys.exit(main())
