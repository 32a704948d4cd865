"""What the runtime's checks and ordering cost, beside CuPy, cuda.core and PyTorch.

Launches and allocations are timed 1,000 at a time, so milliseconds read as microseconds a call.
"""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ferrule
from benchmarks import hazards
from benchmarks.harness import Case, Skipped, WrongAnswer, main, repeat
from benchmarks.hazards import CudaCore, CuPy, Ferrule, PyTorch

CALLS = range(1000)
THREADS = 32


@functools.cache
def opened() -> Ferrule:
    return Ferrule(ferrule.Device("auto"))


def require(case: Case) -> Ferrule:
    ours = opened()
    if ours.device.kind != "cuda" and not case.options.smoke:
        raise Skipped("needs a GPU")
    return ours


def measure(case, label, prepare, role="peer", runs=None):
    """`prepare()` gives the call to time and its check. A missing peer fails only its own line."""
    checks = []

    def timed():
        call, check = prepare()
        checks.append(check)
        if runs != 1:
            call()
        return repeat(call, 1 if case.options.smoke else runs)

    return case.record(label, timed, lambda answer: checks[0](answer), role=role)


def expect(condition: bool) -> str:
    if not condition:
        raise WrongAnswer("the values differ")
    return "right"


def launch(case: Case) -> None:
    ours = require(case)

    def operands(library):
        stream = library.stream()
        x, y = library.full(stream, 1), library.full(stream, 0)
        return stream, x, y, lambda _: expect(library.first(y) == 2)

    def with_ferrule():
        stream, x, y, check = operands(ours)
        scale = ours.scale

        def run():
            for _ in CALLS:
                stream.launch(scale, 1, THREADS, x, y, 2.0, THREADS)
            stream.synchronize()

        return run, check

    def with_cupy():
        library = CuPy()
        stream, x, y, check = operands(library)
        scale, arguments = library.scale, (x, y, np.float32(2), np.int32(THREADS))

        def run():
            with stream:
                for _ in CALLS:
                    scale((1,), (THREADS,), arguments)
            stream.synchronize()

        return run, check

    def with_cuda_core():
        library = CudaCore()
        stream, x, y, check = operands(library)
        start, scale = library.core.launch, library.scale
        config, a, n = library.core.LaunchConfig(grid=1, block=THREADS), np.float32(2), np.int32(32)

        def run():
            for _ in CALLS:
                start(stream, config, scale, x, y, a, n)
            stream.sync()

        return run, check

    def with_torch():
        library = PyTorch()
        stream, x, y, check = operands(library)
        multiply = library.torch.mul

        def run():
            with library.torch.cuda.stream(stream):
                for _ in CALLS:
                    multiply(x, 2.0, out=y)
            stream.synchronize()

        return run, check

    def in_a_bare_thread():
        run, check = with_ferrule()
        return lambda: thread.submit(run).result(), check

    # CuPy leaves the card's context current in this thread. Where none is, ferrule sets it and
    # unsets it around every call, which the variant shows.
    cupy = measure(case, "CuPy", with_cupy)
    mine = measure(case, "ferrule", with_ferrule, "ours")
    with ThreadPoolExecutor(1) as thread:
        bare_thread = measure(case, "ferrule, no current context", in_a_bare_thread, "variant")
    measure(case, "cuda.core", with_cuda_core)
    measure(case, "PyTorch (torch.mul)", with_torch)
    if ours.device.kind == "cuda":
        for label, record in (("driver: launch", False), ("driver: launch and event", True)):
            measure(case, label, lambda record=record: bare(ours, operands, record), "yardstick")
    if mine and cupy:
        case.note(f"a launch costs {mine / cupy:.2f} times CuPy's")
    if bare_thread and cupy:
        case.note(f"and {bare_thread / cupy:.2f} times from a thread with no current context")


def bare(ours, operands, record):
    """The floor: ferrule's driver calls, without its checks and bookkeeping."""
    stream, x, y, check = operands(ours)
    scheduler, launcher = ours.device._scheduler, ours.device._state.load(ours.scale)
    driver, handle = scheduler.driver, stream._timeline.handle
    geometry = launcher.geometry(1, THREADS, 0)
    packed = launcher.bind((x, y, 2.0, THREADS))[2]
    events = [scheduler.call(driver.create_event, False) for _ in range(100)] * (len(CALLS) // 100)

    def run():
        for event in events:
            driver.launch(handle, launcher.handle, geometry, packed)
            if record:
                driver.record_event(handle, event)
        driver.synchronize_stream(handle)

    return lambda: scheduler.call(run), lambda answer: (check(answer), x)[0]


def allocate(case: Case, count: int) -> None:
    ours = require(case)

    def loop(make, *arguments, **keywords):
        def run():
            for _ in CALLS:
                make(*arguments, **keywords)

        return run, lambda _: ""

    def with_cuda_core():
        library = CudaCore()
        return loop(library.device.allocate, 4 * count, stream=library.stream())

    def with_torch():
        torch = PyTorch().torch
        return loop(torch.empty, count, dtype=torch.float32, device=torch.device("cuda"))

    mine = measure(case, "ferrule", lambda: loop(ours.stream().empty, count, np.float32), "ours")
    cupy = measure(case, "CuPy", lambda: loop(CuPy().cupy.empty, count, np.float32))
    measure(case, "cuda.core", with_cuda_core)
    measure(case, "PyTorch", with_torch)
    if mine and cupy:
        case.note(
            f"allocating and freeing {4 * count:,} bytes costs {mine / cupy:.2f} times CuPy's"
        )


@functools.cache
def numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)


def same(first: np.ndarray, second: np.ndarray) -> str:
    with ThreadPoolExecutor(16) as threads:
        parts = (np.array_split(array, 1024) for array in (first, second))
        return expect(all(threads.map(np.array_equal, *parts)))


def transfer(case: Case, direction: str) -> None:
    stream = require(case).stream()
    source = numbers(case.size(2**29))

    def prepare(upload, download, wait):
        download(upload(source[: len(source) // 64]))  # Warms up a peer that is timed only once.

        def uploaded():
            array = upload(source)
            wait()
            return array

        if direction == "upload":
            return uploaded, lambda array: same(stream.download(stream.borrow(array)), source)
        array = uploaded()
        return lambda: download(array), lambda values: same(values, source)

    def with_torch():
        torch = PyTorch().torch
        calls = (lambda x: torch.from_numpy(x).cuda()), (lambda x: x.cpu().numpy())
        return prepare(*calls, torch.cuda.synchronize)

    def with_cupy():
        cupy = CuPy().cupy
        return prepare(cupy.asarray, cupy.asnumpy, cupy.cuda.Device().synchronize)

    calls = stream.upload, stream.download, stream.synchronize
    mine = measure(case, "ferrule", lambda: prepare(*calls), "ours", runs=5)
    runs = 3 if direction == "upload" else 1  # A peer's download takes a second or two.
    torch = measure(case, "PyTorch", with_torch, runs=runs)
    measure(case, "CuPy", with_cupy, runs=runs)
    if mine:
        against = f", {torch / mine:.2f} times as fast as PyTorch" if torch else ""
        case.note(f"{source.nbytes / mine / 1e9:.1f} GB/s on {os.cpu_count()} cores{against}")


CASES = {
    "runtime/launch": launch,
    "runtime/allocate": functools.partial(allocate, count=1024),
    "runtime/allocate-64MiB": functools.partial(allocate, count=2**24),
    "runtime/upload-2GiB": functools.partial(transfer, direction="upload"),
    "runtime/download-2GiB": functools.partial(transfer, direction="download"),
    "runtime/hazards": lambda case: hazards.report(case, require(case)),
}

if __name__ == "__main__":
    main(CASES)
