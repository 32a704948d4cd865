"""Compiles the CPU kernels into the wheel, for this machine or for FERRULE_WHEEL's."""

import os
import runpy
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The libraries link to nothing on Linux, so they suit every C library.
TAGS = {
    "linux-x86_64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux-aarch64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin-x86_64": "macosx_11_0_x86_64",
    "darwin-aarch64": "macosx_11_0_arm64",
    "win32-x86_64": "win_amd64",
}


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        source = Path(self.root, "src")
        build = runpy.run_path(str(source / "ferrule/ops/native/build.py"))
        if version == "editable":  # It builds on first use, and again after every edit.
            build_data["dependencies"].append(build["COMPILER"])
            return
        name = os.environ.get("FERRULE_WHEEL") or "-".join(build["Target"].host())
        if name not in TAGS:
            raise ValueError(f"There is no wheel for {name}, only for {', '.join(TAGS)}.")
        for path in build["all_libraries"](build["Target"](*name.split("-"))):
            build_data["force_include"][str(path)] = path.relative_to(source).as_posix()
        build_data["tag"], build_data["pure_python"] = f"py3-none-{TAGS[name]}", False
