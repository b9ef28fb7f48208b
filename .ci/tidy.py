"""tidy.py BUILD [PATTERN]: runs clang-tidy over every C++ and CUDA source, or over those that match.

With $TIDY_CHECKS it runs those checks in place of the usual ones.

Sources are read through the build's unity files, so that shared headers are parsed once. CUDA sources are
read as the emulator compiles them. A source that the build leaves out borrows the flags of `apps`.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Further compilations of sources that are read anyway, and code that is not ours.
SKIPPED = re.compile(
    r"tacet_(baseline|avx512|snippets)\.dir(?!\S*/bf16/)|tacet_cuda\.dir/\S*\.cu\.o|-o _deps/|-o python/"
)

TIDY = shutil.which("clang-tidy-14") or "clang-tidy"  # another release would have other findings

Unit = tuple[str, list[str]]  # a file and its compiler flags


def flags_of(command: str) -> list[str]:
    words = shlex.split(command)
    return [word for word in words[1 : words.index("-o")] if not word.startswith("--param")]  # GCC's own


def sources_in(file: str) -> list[str]:
    return re.findall(r'#include "(.*)"', Path(file).read_text()) if "/Unity/" in file else [file]


def binding_units(flags: list[str], folder: Path) -> list[Unit]:
    """The Python module's sources as one unity file, since each would take long over nanobind's headers."""
    nanobind = importlib.util.find_spec("nanobind")
    if nanobind is None or nanobind.origin is None:
        print("python/native is not checked: nanobind is not installed")
        return []
    unity = folder / "Unity/binding.cpp"
    unity.parent.mkdir()
    unity.write_text("".join(f'#include "{source}"\n' for source in sorted(ROOT.glob("python/native/*.cpp"))))
    headers = [str(Path(nanobind.origin).parent / "include"), sysconfig.get_path("include")]
    return [(str(unity), [*flags, "-DTACET_HAS_CUDA=0", *(f"-isystem{each}" for each in headers)])]


def find_units(build: Path, folder: Path) -> list[Unit]:
    built = json.loads((build / "compile_commands.json").read_text())
    units = [
        (each["file"], flags_of(each["command"])) for each in built if not SKIPPED.search(each["command"])
    ]
    covered = {source for file, _ in units for source in sources_in(file)}
    borrowed = next(flags_of(each["command"]) for each in built if "tacet_apps.dir" in each["command"])
    nvcc = shutil.which("nvcc")
    toolkit = [
        "-isystem",
        str(Path(nvcc or "").resolve().parent.parent / "include"),
        "-include",
        "cuda_runtime.h",
    ]
    for name in subprocess.check_output(
        ["git", "ls-files", "*.cpp", "*.cu"], cwd=ROOT, text=True
    ).splitlines():
        needs_toolkit = name.startswith(("kernels/cuda/", "kernels/ranks/nccl/"))
        if str(ROOT / name) in covered or name.startswith("python/"):
            continue
        if name.startswith("kernels/ranks/mpi/") or (needs_toolkit and not nvcc):
            print(f"{name} is not checked: its library is not installed")
        else:
            units.append((str(ROOT / name), borrowed + (toolkit if needs_toolkit else [])))
    return units + binding_units(borrowed, folder)


def findings(unit: Unit) -> list[str]:
    file, flags = unit
    checks = [f"--checks={os.environ['TIDY_CHECKS']}"] if "TIDY_CHECKS" in os.environ else []
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", *checks, file, "--", "-x", "c++", *flags]
    done = subprocess.run(
        [*command, "-Wno-unknown-warning-option"], capture_output=True, text=True, check=False
    )
    if done.returncode == 0:
        return []
    return re.split(r"(?m)^(?=\S+:\d+:\d+: error: )", done.stdout or f"{file}: {done.stderr}\n")


def main(folder: Path) -> int:
    pattern = re.compile(sys.argv[2] if len(sys.argv) > 2 else "")
    units = find_units(Path(sys.argv[1]), folder)
    units = [unit for unit in units if any(map(pattern.search, sources_in(unit[0])))]
    shown = {""}  # a finding in a header comes once from each file that includes it
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count() or 1))) as pool:
        for found in pool.map(findings, units):
            for finding in found:
                headline = finding.partition("\n")[0]
                if headline not in shown:
                    shown.add(headline)
                    print(finding, end="", flush=True)
    print(f"clang-tidy: {len(units)} files, {len(shown) - 1} findings")
    return 0 if len(shown) == 1 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
