"""Compiles the C files under ops/ into one library for each instruction set.

A library's name holds a digest of its sources, so a stale one is never loaded. This file imports
nothing from ferrule, because the wheel's build runs it too. As a script, it builds every library
for this machine.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

COMPILER = "ziglang==0.17.1"  # as in pyproject.toml
OPS = Path(__file__).parents[1]
LIBRARIES = OPS / "native" / "lib"
PROCESSOR = "processor"  # the library that tells which of the others can run

# For each family of processors: its variants, the fastest first, and the compiler's name for each.
VARIANTS = {
    "x86_64": {
        "avx512vnni": "x86_64_v4+avx512vnni-prefer_256_bit",
        "avxvnni": "x86_64_v3+avxvnni",
        "avx2": "x86_64_v3",
        "portable": "baseline",
    },
    "aarch64": {"dotprod": "baseline+dotprod", "portable": "baseline"},
}

_FLAGS = (
    *("-std=gnu23", "-O2", "-g0", "-fPIC", "-ffreestanding", "-fvisibility=hidden", "-fwrapv"),
    *("-fno-math-errno", "-fno-stack-protector", "-mno-stack-arg-probe", "-fno-strict-aliasing"),
    "-ffp-contract=off",  # a fused multiply-add would change the bits between instruction sets
    *("-Wall", "-Wextra", "-Werror", "-Wno-psabi"),  # wide vectors pass only to inlined functions
)
_SYSTEMS = {
    "linux": ("linux-gnu", ".so", ("-nostdlib", "-Wl,-z,defs")),
    "darwin": ("macos.11.0", ".dylib", ()),
    "win32": ("windows-gnu", ".dll", ("-nostdlib",)),
}
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


class BuildError(Exception):
    """The compiler is missing, or has refused a file."""


class Target(NamedTuple):
    """A `sys.platform` and a family of processors."""

    system: str
    family: str

    @classmethod
    def host(cls) -> "Target":
        machine = platform.machine().lower()
        target = cls(sys.platform, {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine))
        if target.system not in _SYSTEMS or target.family not in VARIANTS:
            raise BuildError(
                f"ferrule has no CPU kernels for {target.system} on {target.family}. "
                "It runs on Linux, macOS and Windows, on x86-64 and 64-bit Arm."
            )
        return target

    def flags(self, variant: str) -> list[str]:
        processor = "baseline" if variant == PROCESSOR else VARIANTS[self.family][variant]
        flags = ["-target", f"{self.family}-{_SYSTEMS[self.system][0]}", f"-mcpu={processor}"]
        # Windows grows a stack a page at a time, and there is no C library to probe it.
        return flags + ["-Wframe-larger-than=4000"] * (self.system == "win32")


def read_sources(variant: str) -> dict[Path, dict[Path, str]]:
    """Each C file of a library, with the text of the file and of every header that it includes."""
    own = OPS / "native" / "processor.c"
    if variant == PROCESSOR:
        files = [own, own.with_name("freestanding.c")]
    else:
        files = [path for path in sorted(OPS.rglob("*.c")) if path != own]
    read = functools.cache(_read)  # most headers are included many times

    def with_headers(path: Path, found: dict[Path, str]) -> dict[Path, str]:
        if path not in found:
            found[path], headers = read(path)
            for header in headers:
                with_headers(header, found)
        return found

    return {path: with_headers(path, {}) for path in files}


def _read(path: Path) -> tuple[str, list[Path]]:
    """A file's text, and the headers that it names, where the compiler finds them."""
    text, headers = path.read_text(encoding="utf-8"), []
    for name in _INCLUDE.findall(text):
        places = [folder / name for folder in (path.parent, OPS / "include", OPS)]
        headers.append(next((place for place in places if place.exists()), places[0]))
    return text, headers


def _name(stem: str, target: Target, variant: str, texts: list[str]) -> str:
    content = "\0".join([COMPILER, *_FLAGS, *target.flags(variant), *texts])
    digest = hashlib.sha256(content.encode()).hexdigest()[:16]
    return f"{stem}-{target.system}-{target.family}-{digest}"


def library(target: Target, variant: str, sources: dict[Path, dict[Path, str]]) -> Path:
    """The library of these sources, which is built unless it is there."""
    _, suffix, link_flags = _SYSTEMS[target.system]
    texts = [text for files in sources.values() for text in files.values()]
    path = LIBRARIES / (_name(variant, target, variant, texts) + suffix)
    if not path.exists():
        objects = map(str, compile_objects(target, variant, sources))
        _make(path, [*target.flags(variant), "-shared", "-s", *link_flags, *objects])
    return path


def compile_objects(
    target: Target, variant: str, sources: dict[Path, dict[Path, str]]
) -> list[Path]:
    """An object file for each source. Only those that an edit has touched are compiled again."""

    def compile_one(source: Path) -> Path:
        stem = ".".join([variant, *source.relative_to(OPS).with_suffix("").parts])
        name = _name(stem, target, variant, list(sources[source].values()))
        if not (path := LIBRARIES / "objects" / f"{name}.o").exists():
            folders = [f"-I{OPS / 'include'}", f"-I{OPS}"]
            _make(path, [*target.flags(variant), *_FLAGS, *folders, "-c", str(source)])
        return path

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(compile_one, sources))


def run_compiler(arguments: list[str]) -> None:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise BuildError(
            "ferrule's CPU kernels are not built for these C sources, and the compiler is not "
            f"installed. Run: pip install {COMPILER}"
        )
    command = [str(Path(package.origin).with_name("zig")), "cc", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"ferrule's CPU kernels did not build:\n{done.stderr}")


def _make(path: Path, arguments: list[str]) -> None:
    """Processes that miss at once each build the file, and it only ever appears whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        run_compiler([*arguments, "-o", str(Path(folder, path.name))])
        Path(folder, path.name).replace(path)
    for older in path.parent.glob(f"{path.name.rpartition('-')[0]}-*"):
        if older != path:
            with contextlib.suppress(OSError):  # Windows keeps a library that is in use
                older.unlink()


def all_libraries(target: Target) -> list[Path]:
    variants = [PROCESSOR] * (target.family == "x86_64") + list(VARIANTS[target.family])
    return [library(target, variant, read_sources(variant)) for variant in variants]


if __name__ == "__main__":
    print(*all_libraries(Target.host()), sep="\n")
