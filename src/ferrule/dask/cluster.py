"""The client's side of one call: it submits tasks, waits for them, and explains failures."""

import asyncio
import contextlib
import operator
import pkgutil
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from itertools import count
from typing import Any, NamedTuple, Self

from ferrule import __version__
from ferrule.core.context import Memory
from ferrule.core.progress import Bars, Progress, Report, silent
from ferrule.dask.shards import InvalidRow, Side
from ferrule.dask.worker import Placement, device_name, itself
from ferrule.errors import FerruleError, InputError, UnavailableError
from ferrule.runtime import parse_bytes
from ferrule.tables import Source, open_source
from ferrule.tables.excerpt import is_parquet
from ferrule.tables.wording import printable

try:
    import dask
    from distributed import Client as Client
    from distributed import KilledWorker
    from distributed.comm import parse_address, parse_host_port
except ImportError as error:
    raise UnavailableError(
        f"Running on a cluster needs Dask ({error}). Install it: pip install 'ferrule[dask]'"
    ) from error

Future = Any

ANSWER_SECONDS = 8  # for the scheduler to answer, and for a first worker to join
RESTART_SECONDS = 120  # for the same in mid-run, when there is work to lose
_TASKS_PER_WORKER = 2
_MERGED_AT_ONCE = 8


class Step(NamedTuple):
    """Tasks in row order, and the task that combines them."""

    parts: list[Future]
    result: Future


def connect(address: str) -> Client:
    try:
        scheme, place = parse_address(address)
        if scheme not in ("tcp", "tls", "ucx", "ws", "wss") or not parse_host_port(place)[0]:
            raise ValueError("it names no protocol and host that Dask knows")
        return Client(address, timeout=ANSWER_SECONDS, set_as_default=False)
    except (OSError, TimeoutError) as error:
        raise _unreachable(address) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the cluster address {address!r}: {printable(str(error))}. "
            "Give the scheduler's, such as tcp://HOST:8786."
        ) from error


def _unreachable(address: str) -> UnavailableError:
    return UnavailableError(
        f"The Dask scheduler at {printable(address)} cannot be reached. Check the address, and "
        "that `dask scheduler` is running there."
    )


def _place_stranded(dask_scheduler: Any) -> None:
    """Runs on the scheduler, for tasks that prefer a worker but may go to any.

    If their worker goes while no other is running, Dask keeps them waiting for that very address.
    """
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "ferrule-stranded")


class Cluster:
    """Opens the `inputs` as `sources`. Leaving it gives up the tasks that have not run."""

    def __init__(
        self, client: Client, *inputs: object, device: str, memory: Memory, progress: Progress,
        packed: bool = False,
    ) -> None:  # fmt: skip
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(
                "The first argument must be a blocking distributed.Client, such as "
                f"Client('tcp://HOST:8786'), but is of type {type(client).__name__}."
            )
        if not isinstance(device, str):
            raise InputError(
                f'device is {device!r}, but each worker opens its own: use "auto", "cpu" or "cuda"'
            )
        self.placement = Placement(device, None if memory is None else parse_bytes(memory))
        self.report: Report = progress if callable(progress) else silent
        self._client = client
        self._address = getattr(client.scheduler, "address", "the client's address")
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._turns, self._order = count(), count()
        self._preferred: set[str] = set()  # the workers that any task was meant for
        with contextlib.ExitStack() as resources:
            self.sources: list[Source] = []
            for given in inputs:
                opened = open_source(given, like=next(iter(self.sources), None), packed=packed)
                self.sources.append(resources.enter_context(opened))
            if self.sources and not is_parquet(self.sources[0]):
                raise InputError(
                    f"Workers read Parquet files, which {self.sources[0].name} is not. "
                    "Write it as Parquet where they can read it, or run without a cluster."
                )
            self._await_workers(ANSWER_SECONDS)
            self._check_versions()
            if progress is True:
                self.report = resources.enter_context(contextlib.closing(Bars()))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._resources:
            for future in list(self._futures):
                future.release()

    @property
    def workers(self) -> int:
        return len(self._workers)

    @property
    def tasks_wanted(self) -> int:
        """Enough tasks for all workers, and for a fast one to relieve a slow one."""
        return _TASKS_PER_WORKER * self.workers

    def _await_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            if self._client.status != "running":
                raise _unreachable(self._address)
            try:
                self._workers = sorted(self._client.nthreads(callback_timeout=seconds))
            except (OSError, TimeoutError) as error:
                raise _unreachable(self._address) from error
            if self._workers:
                return
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The cluster at {self._address} has had no workers for {seconds} s. "
                    "Start some with `dask worker`, or wait with client.wait_for_workers(1)."
                )
            time.sleep(0.2)

    def _ask_all(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's answer or exception. One that is just dying must not stall the call."""
        try:
            ask = self._client.run
            timeout = {"callback_timeout": ANSWER_SECONDS, "on_error": "return"}
            answers: dict[str, Any] = ask(function, *arguments, **timeout)
        except (OSError, TimeoutError):
            return {}
        return answers

    def _check_versions(self) -> None:
        for worker, found in self._ask_all(pkgutil.resolve_name, "ferrule:__version__").items():
            if isinstance(found, ImportError | str) and found != __version__:
                raise UnavailableError(
                    f"The worker at {worker} has "
                    f"{f'ferrule {found}' if isinstance(found, str) else 'no ferrule'}. "
                    f"Install ferrule {__version__} on the scheduler and on every worker."
                )

    def describe(self) -> str:
        """Such as "2 workers (NVIDIA H100)". It opens their devices, so it raises if one cannot."""
        answers = self._ask_all(device_name, self.placement).values()
        for answer in answers:
            if isinstance(answer, FerruleError):
                raise answer
        names = ", ".join(sorted({answer for answer in answers if isinstance(answer, str)}))
        return f"{self.workers} worker{'s' * (self.workers > 1)}" + f" ({names})" * bool(names)

    def submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
        """A task. Earlier ones run first, so results can be handed on in order."""
        if self._client.status != "running":
            raise _unreachable(self._address)
        future = self._client.submit(
            function, *arguments, pure=False, priority=-next(self._order), **options
        )
        self._futures.add(future)
        self._preferred.update(options.get("workers", ()))
        return future

    def send(self, value: object) -> Future:
        """A value that many tasks need. The scheduler keeps it: scattered, it could be lost."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.submit(itself, value)

    def deal(
        self, function: Callable[..., Any], *arguments: Any, turn: int | None = None
    ) -> Future:
        """A task for the next worker, or for that of `turn`. Dask may still move it to another."""
        worker = self._workers[(next(self._turns) if turn is None else turn) % self.workers]
        return self.submit(function, *arguments, workers=[worker], allow_other_workers=True)

    def parts_of(self, whole: Future, parts: Iterable[Callable[[Any], Any]]) -> list[Future]:
        """Waits for a large result, and cuts it where it lies. Dask might move all of it."""
        self._wait(whole)
        with self._explaining():
            holders = self._client.who_has([whole]).get(whole.key)
        where = {"workers": holders, "allow_other_workers": True} if holders else {}
        return [self.submit(operator.call, part, whole, **where) for part in parts]

    def merged(self, merge: Callable[..., Any], parts: Sequence[Future]) -> Future:
        """Neighbouring parts merged on the workers, a few at a time, until one is left."""
        while len(parts) > 1:
            starts = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [self.submit(merge, *parts[i : i + _MERGED_AT_ONCE]) for i in starts]
        return parts[0]

    def results(
        self, steps: Iterable[Step], stage: str | None = None, total: int = 0
    ) -> Generator[Any, None, None]:
        """Each step's result, in order. `total` counts their parts. Only a few steps run ahead."""
        running: deque[Step] = deque()
        done = count(1)

        def finish(step: Step) -> Any:
            # In row order, so that of several invalid rows the first is named.
            while step.parts:
                self._wait(step.parts.pop(0))
                if stage is not None:
                    self.report(stage, next(done), total)
            return self._fetch(step.result)

        for step in steps:
            running.append(step)
            while sum(len(later.parts) for later in running) - len(running[0].parts) >= (
                2 * self.tasks_wanted
            ):
                yield finish(running.popleft())
        while running:
            yield finish(running.popleft())

    def result(self, step: Step, stage: str | None = None) -> Any:
        (found,) = self.results([step], stage, len(step.parts))
        return found

    def each(
        self, tasks: Iterable[Future], stage: str | None = None, total: int = 0
    ) -> Iterator[Any]:
        """The results of tasks that need no merging."""
        return self.results((Step([task], task) for task in tasks), stage, total)

    def _fetch(self, future: Future) -> Any:
        """The result may be lost before it has come, so this wait is watched too."""
        self._wait(future)
        with self._explaining():
            gathering = self._client.gather(future, asynchronous=True)
            fetching = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
            while not wait([fetching], timeout=1).done:
                self._recover()
            return fetching.result()

    def _wait(self, future: Future) -> None:
        with self._explaining():
            while not future.done():
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    self._recover()
            if future.status in ("error", "cancelled"):
                future.result()

    def _recover(self) -> None:
        """While a result is late: sees to it that there are workers, and that they get the work."""
        self._await_workers(RESTART_SECONDS)
        if self._preferred.difference(self._workers):
            self._client.run_on_scheduler(_place_stranded)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except InvalidRow as found:
            side, row, cause = found.args
            raise self.sources[0 if side is Side.DATA else -1].invalid_row(row, cause) from None
        except KilledWorker as error:
            raise FerruleError(
                "Several workers died on the same task, as they do when host memory runs out. "
                "Set a lower `memory` (--memory), or give the workers more."
            ) from error
        except (CancelledError, asyncio.CancelledError, OSError, RuntimeError) as error:
            if isinstance(error, OSError | RuntimeError) and self._client.status == "running":
                raise
            raise UnavailableError(
                f"The cluster at {self._address} dropped the work: its scheduler has stopped or "
                "restarted, or the client was closed. Run the call again."
            ) from error
