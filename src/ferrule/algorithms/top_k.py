"""The best k values of each row of a matrix."""

from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory, on_host
from ferrule.core.kept import NOTHING_KEPT, Kept, row_columns
from ferrule.core.loader import NONE, Chunk, ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import RowShaped, table_of
from ferrule.core.sizing import new_results, rows_at_a_time
from ferrule.errors import InputError
from ferrule.ops.top_k import selection_for
from ferrule.ops.top_k.plan import MAX_COLUMNS
from ferrule.ops.top_k.selection import Selection
from ferrule.runtime import Array, Stream
from ferrule.tables import open_source, take

# Scores that have to be uploaded or worked through on the CPU go in chunks of about this size.
_CHUNK_BYTES = 256 << 20
_MOST_WORKING_BYTES = 2 << 30


class TopK(RowShaped):
    """The best values of each row, best first.

    `indices` (int64) and `values` (of the scores' type) are rows x k: NumPy arrays, or
    `ferrule.Array`s if the call was given a stream. Past the end of a row, they are padded with -1
    and with the type's worst value.
    """

    _kept = NOTHING_KEPT  # For a pickle that has none.

    def __init__(
        self, indices: Any, values: Any, ids: pa.ChunkedArray | None, kept: Kept = NOTHING_KEPT
    ) -> None:
        self.indices, self.values, self._ids, self._kept = indices, values, ids, kept

    def to_arrow(self) -> pa.Table:
        """One line for each row and rank. Padding is left out."""
        indices, values = on_host(self.indices), on_host(self.values)
        row, place = map(np.ascontiguousarray, np.nonzero(indices >= 0))
        value = values[row, place]
        value = value.astype(np.float32) if value.dtype.name == "bfloat16" else value
        ranked = {"row": row, "rank": place + 1, "index": indices[row, place], "value": value}
        table = table_of(ranked | {"id": None if self._ids is None else take(self._ids, row)})
        return self._kept.add_to(table)

    def __repr__(self) -> str:
        rows, k = self.indices.shape
        return f"<TopK: {rows:,} rows x {k:,}, {self.values.dtype}>"


def top_k(
    scores: Any,
    k: int,
    *,
    largest: bool = True,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> TopK:
    """The `k` largest (or smallest) values of each row and their columns, as a stable sort gives.

    Ties go to the lower column. Infinities are ordinary values; a NaN is refused.
    """
    k = whole_number(k, "k")
    if not isinstance(largest, bool | np.bool_):
        raise InputError(f"largest is {largest!r}, but must be True or False")
    with (
        open_source(scores, any_width=True) as source,
        CallContext(source, device=device, memory=memory, progress=progress, stream=stream) as call,
    ):
        loader = ChunkLoader(call, source, any_width=True)
        if loader.width > MAX_COLUMNS:
            raise InputError(
                f"top_k: the rows of {source.name} have {loader.width:,} values, and the limit is "
                f"{MAX_COLUMNS:,}. Take the best of each part of a row, then the best of those."
            )
        what = f"the best {k:,} of each of {loader.rows:,} rows"
        results = new_results(call, (loader.rows, k), [np.int64, loader.dtype], what, "Lower k.")
        _select(loader, k, bool(largest), results)
        loader.warn_of_skipped()
        return TopK(results[0], results[1], source.ids(), row_columns(source))


def _select(loader: ChunkLoader, k: int, largest: bool, results: list[Any]) -> None:
    call, stream = loader.call, loader.call.stream
    rows = min(loader.rows, max(1, _CHUNK_BYTES // max(loader.bytes_per_row, 1)))
    selection = selection_for(stream, rows, loader.width, loader.dtype, k, largest)
    per_row = selection.bytes_per_row + 1 + call.blocking * k * (8 + loader.dtype.itemsize)
    size = rows_at_a_time(
        call,
        min(rows, _MOST_WORKING_BYTES // per_row, selection.most_rows),
        lambda size: size * per_row + loader.chunk_bytes(size),
        f"select {k:,} from rows of {loader.width:,} values",
    )
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            span = slice(chunk.first, chunk.first + len(chunk.values))
            _select_chunk(loader, selection, chunk, [result[span] for result in results])
            call.report("Selecting", span.stop, loader.rows)


def _select_chunk(
    loader: ChunkLoader, selection: Selection, chunk: Chunk, targets: list[Any]
) -> None:
    stream = loader.call.stream
    parts = [t if isinstance(t, Array) else stream.empty(t.shape, t.dtype) for t in targets]
    unreadable = stream.upload(chunk.unreadable_flags()) if len(chunk.unreadable) else None
    invalid = NONE
    if (first_nans := selection.run(chunk.values, unreadable, *parts)) is not None:
        invalid = np.flatnonzero(first_nans >= 0).astype(np.int32)
        if not loader.source.skip_invalid and not (chunk.unreadable < invalid[0]).any():
            cause = f"holds a NaN in column {first_nans[invalid[0]]}, which has no rank"
            raise loader.source.invalid_row(chunk.first + int(invalid[0]), cause)
    loader.account_for(chunk, invalid)
    if loader.call.blocking:
        for target, part in zip(targets, parts, strict=True):
            stream.copy(target, part)
