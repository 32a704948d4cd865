"""The card that the GPU suites share: its tensors, ferrule's device on it, and its ceilings."""

import functools
import statistics
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import ferrule
from benchmarks.harness import Case, Skipped, repeat
from benchmarks.make_lines import lines_path

try:
    import torch
except ImportError:
    torch = None

PRESENT = torch is not None and torch.cuda.is_available()
KIND = "cuda" if PRESENT else "cpu"


def require(case: Case) -> None:
    if torch is None:
        raise Skipped("needs PyTorch")
    if not PRESENT and not case.options.smoke:
        raise Skipped("needs a GPU that PyTorch can use")
    torch.manual_seed(0)


@functools.cache
def device() -> "ferrule.Device":
    opened = ferrule.Device(KIND)
    print(f"  on {opened.name}, beside PyTorch {torch.__version__}")
    return opened


@functools.cache
def stream() -> "ferrule.Stream":
    return device().stream()


def release_memory() -> None:
    if PRESENT:
        torch.cuda.empty_cache()
        device().pool.trim()


def finished(call):
    """`call`, made to wait for the work that it queues through PyTorch."""

    def run():
        answer = call()
        if PRESENT:
            torch.cuda.synchronize()
        return answer

    return run


def on_stream(call):
    """`call(stream=...)`, made to wait. Its answer stays on the card, as the peers' do."""

    def run():
        answer = call(stream=stream())
        stream().synchronize()
        return answer

    return run


def to_host(array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else stream().download(array)


def gaussian(rows: int, width: int):
    return torch.randn(rows, width, device=KIND)


def some_of(rows, count: int):
    return rows[torch.randperm(len(rows), device=KIND)[:count]]


@functools.cache
def read_lines(path: Path):
    column = pq.read_table(path, columns=["embedding"])["embedding"]
    parts = [torch.tensor(chunk.flatten().to_numpy(), device=KIND) for chunk in column.chunks]
    return torch.cat(parts).view(len(column), -1)


def lines(case: Case):
    """The real data set, as a float32 tensor on the card."""
    return read_lines(lines_path(case))


def blend(case: Case, count: int, dtype=None):
    """A larger corpus: blends of two rows of `lines`, of which the last tenth are near-copies."""
    real, unit = lines(case), torch.nn.functional.normalize
    rows, originals = real.new_empty(count, real.shape[1], dtype=dtype), count - count // 10

    def some(source, size: int):
        return source[torch.randint(len(source), (size,), device=KIND)]

    for part in rows[:originals].split(1_000_000):
        noise = 0.01 * torch.randn_like(part)
        part[:] = unit(some(real, len(part)) + 0.5 * some(real, len(part)) + noise)
    for part in rows[originals:].split(1_000_000):
        spread = 0.005 + 0.02 * torch.rand(len(part), 1, device=KIND)
        part[:] = unit(some(rows[:originals], len(part)) + spread * torch.randn_like(part))
    return rows


@functools.cache
def ceilings() -> dict[str, float]:
    """Operations a second of cuBLAS on large square products, and bytes a second of a read."""

    def rate(amount, call):
        finished(call)()
        return amount / statistics.median(repeat(finished(call), runs=7)[0])

    side = 16384
    halves = gaussian(side, side).half()
    integers = (halves * 30).to(torch.int8)
    floats = gaussian(side, 2 * side)
    rates = {
        "float16": rate(2 * side**3, lambda: halves @ halves.T),
        "int8": rate(2 * side**3, lambda: torch._int_mm(integers, integers.T)),
        "read": rate(floats.nbytes, floats.sum),
    }
    print(
        "  ceilings: cuBLAS float16 {:.0f} TFLOP/s, int8 {:.0f} TOP/s; read {:.2f} TB/s".format(
            *(value / 1e12 for value in rates.values())
        )
    )
    return rates


def note_share_of_ceiling(case: Case, seconds: float | None, queries: int, values: int) -> None:
    """A scan must multiply every query by every value, and read every value once."""
    if seconds is None or not PRESENT:
        return
    rates = ceilings()
    shares = []
    for precision, size in (("int8", 1), ("float16", 2)):
        multiply, read = 2 * queries * values / rates[precision], size * values / rates["read"]
        limit = "product" if multiply > read else "read"
        shares.append(f"{max(multiply, read) / seconds:.0%} of the {precision} {limit}")
    case.note(f"ceiling: {', '.join(shares)}")
