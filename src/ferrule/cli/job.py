"""One run of a command: its device, inputs, outputs, progress and summary."""

import contextlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.cli.options import Shared
from ferrule.cli.terminal import counted, say
from ferrule.errors import InputError
from ferrule.runtime import Device, parse_bytes

if TYPE_CHECKING:
    from ferrule.cli.preview import Preview
    from ferrule.cli.remote import Remote
    from ferrule.core.progress import Bars
    from ferrule.tables import Location, Outputs, Source, Vectors, Writer

T = TypeVar("T")

_CLOSED_PIPE = 141  # What a shell reports for any tool whose reader, such as `head`, has left.


class Job:
    """Open the inputs, then the outputs, then compute: mistakes show before the work begins."""

    def __init__(self, options: Shared, device: Future[Device], resources: contextlib.ExitStack):
        self.options = options
        self.resources = resources
        self.inputs: list[Location | str] = []
        self._device, self._packed = device, False
        self._writers: list[Writer | Preview] = []
        self._started = time.perf_counter()

    @property
    def device(self) -> Device:
        return self._device.result()

    @cached_property
    def _remote(self) -> "Remote | None":
        if self.options.cluster is None:
            return None
        from ferrule.cli.remote import Remote

        return Remote(self.options.cluster, self.options.device, self.resources)

    @property
    def _place(self) -> str:
        if self._remote is not None:
            return self._remote.place
        return "the CPU" if self.device.kind == "cpu" else self.device.name

    @cached_property
    def _bar(self) -> "Bars | None":
        if self.options.quiet or not sys.stderr.isatty():
            return None
        from ferrule.core.progress import Bars

        return Bars(self._place)

    @property
    def computing(self) -> dict[str, Any]:
        """The arguments that every computing call takes."""
        progress = self._bar or False
        return {"device": self.device, "memory": self.options.memory, "progress": progress}

    def operation(self, call: Callable[..., T]) -> Callable[..., T]:
        """`call` with the `computing` arguments, or with --cluster its counterpart there."""
        if self._remote is None:
            return partial(call, **self.computing)
        on_workers = self.computing | {"device": self.options.device}
        return partial(self._remote.counterpart(call), **on_workers)

    def stop_progress(self) -> None:
        if bar := self.__dict__.get("_bar"):
            bar.close()

    def expect(self, metric: str, bits: bool = True) -> None:
        """Open inputs as this metric reads them. Without `bits`, hamming is refused."""
        from ferrule.ops.common.metrics import parse_metric

        self._packed = parse_metric(metric, bits).counts_bits

    def open(self, paths: str | Sequence[str]) -> "Source":
        return self._open(paths, self.options.column, self.options.id)

    def open_queries(
        self, path: str, column: list[str] | None = None, id: str | None = None
    ) -> "Source":
        """Without names of their own, queries use --column and --id if they have those columns."""
        from ferrule.tables.parts import NoRowsError

        shared = self.options
        columns = [column] if column or not shared.column else [shared.column, None]
        ids = [id] if id or not shared.id else [shared.id, None]
        failures = []
        for names, identifier in ((names, one) for names in columns for one in ids):
            try:
                source = self._open(path, names, identifier)
            except NoRowsError:  # A file of no bytes, which is no queries.
                return self._open({}, None, identifier)
            except InputError as error:
                failures.append(error)
                continue
            # Loose numeric columns never stand in for the ones that were asked for.
            if names == columns[0] or len(source.columns_used) <= 1:
                return source
        raise failures[len(ids) - 1]  # The one about the vectors, not about a missing id.

    def spec(
        self, paths: Any, column: list[str] | None, id: str | None, keep: list[str] | None = None
    ) -> "Vectors":
        """How the options say to read these files."""
        from ferrule.tables import vectors

        invalid: Any = "skip" if self.options.skip_invalid else "error"
        how = {n: getattr(self.options, n) for n in ("dims", "decode", "encoding", "separator")}
        return vectors(paths, column=column or None, id=id, invalid=invalid, keep=keep or (), **how)

    def _open(self, paths: Any, column: list[str] | None, id: str | None) -> "Source":
        from ferrule.tables import open_source

        source = open_source(self.spec(paths, column, id), packed=self._packed)
        self.resources.enter_context(source)
        self.inputs += source.files
        return source

    @cached_property
    def outputs(self) -> "Outputs":
        """The files that `publish` makes appear together."""
        from ferrule.tables import Outputs

        outputs = Outputs(self.inputs)
        self.resources.callback(outputs.discard)
        return outputs

    def writer(self, path: "str | Location", **details: Any) -> "Writer":
        self.claim(path)
        writer = self.outputs.table(path, raw=self.options.raw, **details)
        self._writers.append(writer)
        return writer

    def publish(self) -> None:
        self.outputs.commit()
        while self._writers:
            for notice in self._writers.pop(0).notices:
                self.stop_progress()
                say(f"note: {notice}")

    @contextlib.contextmanager
    def output(self, path: str | None, **details: Any) -> Iterator["Writer | Preview"]:
        """A writer to `path`, or to standard output. All files appear when the block ends."""
        from ferrule.tables import open_writer

        writer: Writer | Preview
        if path is None and sys.stdout.isatty():
            from ferrule.cli import preview

            writer = preview.Preview()
        elif path is None:
            writer = open_writer(sys.stdout.buffer, raw=self.options.raw)
        else:
            writer = self.writer(path, **details)
        with writer:
            yield writer
            self.stop_progress()
        sys.stdout.flush()
        if path is None:
            self._writers.append(writer)
        self.publish()

    def claim(self, path: "str | Location") -> None:
        if path == "-":
            raise InputError("Cannot write -: name a file. Without -o, a pipe gets a table as CSV.")

    def summarize(self, work: str, outcome: str, *paths: str | None) -> None:
        if self.options.quiet:
            return
        self.stop_progress()
        if written := [path for path in paths if path]:
            from ferrule.tables.wording import redacted

            outcome += f"; wrote {' and '.join(map(redacted, written))}"
        place = self._place
        if self.device.fallback_reason:
            place += " (`ferrule doctor` says why)"
        say(f"{work}: {outcome}; {time.perf_counter() - self._started:.1f} s on {place}")


def describe(source: "Source", noun: str = "row", plural: str = "") -> str:
    """Its size and the columns that were read as vectors, so that a wrong guess shows."""
    size = counted(source.count_rows(), noun, plural)
    size += "" if source.any_width else f" x {source.width}"
    if not source.columns_used:
        return size
    names: Iterable[str] = map(repr, source.columns_used)
    if len(source.columns_used) > 8:
        *head, last = names
        names = [*head[:4], "...", last]
    return f"{size} (column{'s' * (len(source.columns_used) > 1)} {', '.join(names)})"


@contextlib.contextmanager
def open_job(options: Shared) -> Iterator[Job]:
    if options.memory is not None:
        parse_bytes(options.memory)
    try:
        with contextlib.ExitStack() as resources:
            resources.enter_context(warnings.catch_warnings())
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            # The driver takes as long to start as pyarrow takes to load, so they do it together.
            here = options.device if options.cluster is None else "cpu"
            device = resources.enter_context(ThreadPoolExecutor(1)).submit(Device, here)
            resources.callback(lambda: None if device.exception() else device.result().close())
            job = Job(options, device, resources)
            resources.callback(job.stop_progress)
            yield job
    except BrokenPipeError:
        # Python would complain again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(_CLOSED_PIPE) from None
