"""Facts about this machine, and raw host memory as NumPy sees it."""

import ctypes
import os
import platform
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.driver.protocol import Limits

_CGROUP = Path("/sys/fs/cgroup")


def host_bytes(address: int, nbytes: int, owner: object = None) -> NDArray[np.uint8]:
    """A writable view of the memory at `address`, which keeps `owner` alive."""
    if not nbytes:
        return np.empty(0, np.uint8)
    interface = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def usable_cores() -> int:
    """The cores that this process may use, under its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [_read(folder / "cpu.max").split() for folder in _cgroups()]
    quotas.append([_read(_CGROUP / "cpu" / f"cpu.cfs_{name}_us") for name in ("quota", "period")])
    limited = [quota for quota in quotas if len(quota) == 2 and all(map(str.isdigit, quota))]
    return max(1, min([cores or 1, *(-(-int(time) // int(period)) for time, period in limited)]))


def total_memory() -> int:
    return min([_physical_memory()[0], *(limit for limit, _ in _cgroup_memory())])


def available_memory() -> int:
    available = _physical_memory()[1]
    return max(0, min([available, *(limit - used for limit, used in _cgroup_memory())]))


def locks_open_files() -> bool:
    """Whether a file cannot be replaced while it is open or mapped: so it is outside POSIX."""
    return not hasattr(os, "sysconf")


def processor_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name") and "unknown" not in line:
            return line.partition(":")[2].strip()
    return f"{platform.machine()} processor"


def host_limits() -> Limits:
    # Launch sizes are those of a large card, so that code written for a GPU passes here too.
    return Limits((0, 0), usable_cores(), 227 * 1024, total_memory())


def _physical_memory() -> tuple[int, int]:
    """The machine's bytes, and how many of them are free or only cache."""
    if (windows := getattr(ctypes, "windll", None)) is not None:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size.
        windows.kernel32.GlobalMemoryStatusEx(status)
        return status[1], status[2]
    facts = _read(Path("/proc/meminfo"))
    total, available = (_field(facts, name) for name in ("MemTotal:", "MemAvailable:"))
    if total is not None and available is not None:
        return total * 1024, available * 1024
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total, total // 2


def _cgroups() -> list[Path]:
    """This process's control group, and those above it."""
    own = _read(Path("/proc/self/cgroup")).partition("0::/")[2].partition("\n")[0]
    return [_CGROUP / part for part in (Path(own), *Path(own).parents)]


def _cgroup_memory() -> list[tuple[int, int]]:
    """(limit, use) of every control group above this process. File cache is not use."""
    files = [(folder, "memory.max", "memory.current", "") for folder in _cgroups()]
    files.append((_CGROUP / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))
    found = []
    for folder, limit_file, use_file, prefix in files:
        limit, use = _read(folder / limit_file), _read(folder / use_file)
        if limit.isdigit() and use.isdigit():
            stat = _read(folder / "memory.stat")
            cache = sum(_field(stat, f"{prefix}{age}_file") or 0 for age in ("active", "inactive"))
            found.append((int(limit), int(use) - cache))
    return found


def _field(text: str, name: str) -> int | None:
    rows = (line.split() for line in text.splitlines())
    return next((int(row[1]) for row in rows if row[:1] == [name]), None)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
