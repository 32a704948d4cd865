"""A worker's side of one task: its device, its memory, and its turn."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ferrule.core.context import CallContext
from ferrule.core.devices import default_device
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import free_host_memory
from ferrule.dask.shards import Shard
from ferrule.ops.common.arrays import HostArray, RowNumbers
from ferrule.tables.matrices import MatrixSource

NO_ROWS: RowNumbers = np.empty(0, np.int64)

_turns: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()


class Placement(NamedTuple):
    """The `device` and `memory` of a call, which every worker applies to itself."""

    device: str
    memory: int | None


class ShardLoader(ChunkLoader):
    """Leaves the warning about skipped rows to the client, which gives one for all shards."""

    def __init__(self, call: CallContext, shard: Shard, whole: Chunk | None = None) -> None:
        super().__init__(call, shard, whole)
        self.start = shard.start

    def warn_of_skipped(self) -> None:
        pass

    def left_out(self) -> RowNumbers:
        """The skipped rows, by their numbers in the whole source."""
        return self.skipped() + self.start


def matrix_loader(call: CallContext, values: HostArray) -> ChunkLoader:
    """For rows that are known to be valid."""
    return ChunkLoader(call, MatrixSource(values, "the rows of a task"))


def host_memory() -> int:
    """What this worker may use, by Dask's limit or else by what is free."""
    from distributed import get_worker

    return int(get_worker().memory_manager.memory_limit or free_host_memory())


def itself(value: object) -> object:
    return value


def device_name(placement: Placement) -> str:
    device = default_device(placement.device)
    return "CPU" if device.kind == "cpu" else device.name


@contextlib.contextmanager
def taking_turn(placement: Placement) -> Iterator[int | None]:
    """Waits for the worker's other threads, so that `memory` holds for all. Gives that limit."""
    from distributed import get_worker

    worker, memory = get_worker(), placement.memory
    with _turns.setdefault(worker, threading.Lock()):
        if memory is None and default_device(placement.device).kind == "cpu":
            # Free host memory is not this worker's alone, and Dask ends one that passes its limit.
            memory = (worker.memory_manager.memory_limit or 0) // 2 or None
        yield memory


@contextlib.contextmanager
def working(placement: Placement) -> Iterator[CallContext]:
    with (
        taking_turn(placement) as memory,
        CallContext(device=placement.device, memory=memory) as call,
    ):
        yield call


def union(parts: list[RowNumbers]) -> RowNumbers:
    return np.unique(np.concatenate([NO_ROWS, *parts]))
