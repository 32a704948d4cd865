"""Plain facts about this machine's devices, for a person who is setting it up."""

import os
import warnings
from typing import Any

from ferrule.driver import library, nvrtc
from ferrule.errors import FerruleError, UnavailableError
from ferrule.runtime import cache
from ferrule.runtime.device import Device


def diagnose(spec: str = "auto") -> dict[str, Any]:
    """Open `spec`, and report what was found. A missing part is None, with a `*_problem`."""
    facts: dict[str, Any] = {}
    for part, version in (("driver", library.driver_version), ("nvrtc", _compiler_version)):
        try:
            facts[part], facts[f"{part}_problem"] = "{}.{}".format(*version()), None
        except UnavailableError as error:
            facts[part], facts[f"{part}_problem"] = None, str(error)
    if facts["nvrtc"] is None and facts["driver"] is None:
        facts["nvrtc_problem"] = "Not installed, and not needed without an NVIDIA driver."
    facts["headers"] = nvrtc.toolkit_headers() if facts["nvrtc"] else None
    return facts | _device_facts(spec) | _cache_facts()


def _compiler_version() -> tuple[int, int]:
    """Its error names the extra that matches the driver."""
    try:
        major = library.driver_version()[0]
    except UnavailableError:
        return nvrtc.version()
    return nvrtc.version(library.install_command(major))


def _device_facts(spec: str) -> dict[str, Any]:
    names = ("kind", "name", "fallback_reason", "device_problem", "compute_capability")
    facts: dict[str, Any] = dict.fromkeys(
        (*names, "multiprocessors", "total_memory", "free_memory")
    )
    try:
        with warnings.catch_warnings(action="ignore"), Device(spec) as device:
            limits = device.limits
            facts.update(
                kind=device.kind,
                name=device.name,
                fallback_reason=device.fallback_reason,
                multiprocessors=limits.multiprocessors,
                total_memory=limits.total_memory,
                free_memory=device.free_memory(),
            )
            if device.kind == "cuda":
                facts["compute_capability"] = "{}.{}".format(*limits.compute_capability)
    except FerruleError as error:
        facts["device_problem"] = str(error)
    return facts


def _cache_facts() -> dict[str, Any]:
    folder = cache.folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    try:
        sizes = [entry.stat().st_size for entry in folder.glob(f"*{cache.SUFFIX}")]
    except OSError:
        sizes = []
    return {
        "cache_folder": str(folder),
        "cache_writable": nearest.is_dir() and os.access(nearest, os.W_OK),
        "cache_entries": len(sizes),
        "cache_bytes": sum(sizes),
    }
