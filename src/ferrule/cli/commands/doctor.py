import platform
from typing import Annotated, Any

import typer

import ferrule
from ferrule.cli.options import option
from ferrule.cli.terminal import counted


def doctor(
    device: Annotated[str, option("--device", value="DEVICE", help="The one to try.")] = "auto",
) -> None:
    """Show which device ferrule would use, and why."""
    from ferrule.runtime import diagnose
    from ferrule.tables.wording import printable

    facts = diagnose(device)
    for label, text in _report(facts).items():
        print(f"{label:<9}{printable(text)}")
    if facts["device_problem"]:
        raise typer.Exit(1)


def _cpu_kernels() -> str:
    from ferrule.ops.common.threads import thread_count
    from ferrule.ops.native import cpu_kernels

    try:
        return f"{cpu_kernels().variant} kernels, {counted(thread_count(), 'thread')}"
    except ferrule.FerruleError as error:
        return str(error)


def _report(facts: dict[str, Any]) -> dict[str, str]:
    from ferrule.runtime import format_bytes

    lines = {
        "ferrule": f"{ferrule.__version__}, Python {platform.python_version()}",
        "Driver": facts["driver_problem"] or f"CUDA {facts['driver']}",
        "NVRTC": facts["nvrtc_problem"] or facts["nvrtc"],
        "Device": facts["device_problem"] or facts["name"],
    }
    if facts["kind"] == "cuda":
        lines["Device"] += (
            f", compute capability {facts['compute_capability']}, "
            f"{counted(facts['multiprocessors'], 'multiprocessor')}"
        )
    elif facts["kind"]:
        lines["Device"] += " (CPU)"
        lines["Why CPU"] = facts["fallback_reason"] or "--device or FERRULE_DEVICE asks for it."
    if facts["kind"]:
        free, total = format_bytes(facts["free_memory"]), format_bytes(facts["total_memory"])
        lines["Memory"] = f"{free} free of {total}"
    lines["CPU"] = _cpu_kernels()
    contents = f"{counted(facts['cache_entries'], 'kernel')}, {format_bytes(facts['cache_bytes'])}"
    if not facts["cache_writable"]:
        contents += "; not writable, so every run compiles again. Set FERRULE_CACHE_DIR"
    lines["Cache"] = f"{facts['cache_folder']}: {contents}"
    return lines
