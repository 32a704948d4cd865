"""Shards that stay on a worker's device between the passes of k-means."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk
from ferrule.core.sizing import fits_in_half
from ferrule.dask.shards import InvalidRow, Shard
from ferrule.dask.worker import Placement, ShardLoader, taking_turn
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.kmeans.assign.points import MOST_POINTS

T = TypeVar("T")

_loaded: "weakref.WeakSet[Held]" = weakref.WeakSet()


class Held:
    """A task's result, so that Dask frees the rows when the call or its client ends.

    The rows never travel: a copy on another worker starts without them, and reads the files.
    """

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._rows: Chunk | None = None
        self._tried = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self._shard,)

    def apply(self, placement: Placement, function: Callable[..., T], *arguments: Any) -> T:
        """`function(loader, *arguments)`. Held rows count against `memory`, up to half of it."""
        with taking_turn(placement) as memory:
            if not self._tried:
                self._tried = True
                self._load(placement.device, memory)

            def attempt() -> T:
                spare = None if memory is None else max(memory - _held_bytes(), memory // 2)
                with CallContext(device=placement.device, memory=spare) as call:
                    return function(ShardLoader(call, self._shard, self._rows), *arguments)

            try:
                return attempt()
            except (InputError, OutOfMemoryError) as error:
                if isinstance(error, InvalidRow) or not _held_bytes():
                    raise
            for held in _loaded:  # The step may need their room.
                held._rows = None
            return attempt()

    def _load(self, device: str, memory: int | None) -> None:
        shard = self._shard
        size = shard.count_rows() * shard.width * shard.dtype.itemsize
        if fits_in_half(device, memory, size, _held_bytes()) and shard.count_rows() <= MOST_POINTS:
            with CallContext(device=device) as call:
                self._rows = ShardLoader(call, shard).load()
            _loaded.add(self)


def _held_bytes() -> int:
    return sum(held._rows.values.nbytes for held in list(_loaded) if held._rows is not None)
