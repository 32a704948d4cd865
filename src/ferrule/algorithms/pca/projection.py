"""Maps every row of a source through a matrix, a chunk at a time."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.pca.covariance import invalid_flags
from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import new_results, rows_at_a_time
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Floats
from ferrule.ops.pca.project import Affine, project
from ferrule.runtime import Array

_CHUNK_VALUES = 1 << 27
_RESULT_VALUES = 1 << 24


class Projection:
    """(row - before) @ matrix + after, for the one source of `call`. `action` is for messages."""

    def __init__(
        self, call: CallContext, action: str, before: Floats, matrix: Floats, after: Floats
    ) -> None:
        self.call, self.action, self.parts = call, action, (before, matrix, after)
        self.loader = loader = ChunkLoader(call, call.sources[0])
        width, self.columns = matrix.shape
        if loader.width != width:
            raise InputError(
                f"{action}: the rows of {loader.source.name} have width {loader.width:,}, but "
                f"this PCA takes width {width:,} to {self.columns:,}. Pass rows of width {width:,}."
            )

    def whole(self) -> Any:
        """The result, on the host or on the caller's stream."""
        shape = self.loader.rows, self.columns
        what = f"{self.action}: {shape[0]:,} x {shape[1]:,} values"
        [result] = new_results(self.call, shape, [np.float64], what, "Pass fewer rows at a time.")
        for _ in self.chunks(result):
            pass
        return result

    def chunks(self, result: Any = None) -> Generator[tuple[int, Any], None, None]:
        """Each chunk's first row number and values, which lie in `result` if that is given."""
        call, loader, columns = self.call, self.loader, self.columns
        fixed, per_row = sum(part.nbytes for part in self.parts), 1 + call.blocking * 8 * columns
        size = rows_at_a_time(
            call,
            min(loader.rows, _CHUNK_VALUES // loader.width, _RESULT_VALUES // columns),
            lambda size: fixed + loader.chunk_bytes(size) + size * per_row,
            f"{self.action} rows of width {loader.width:,}",
        )
        affine = [call.stream.upload(np.ascontiguousarray(part)) for part in self.parts]
        with closing(loader.chunks(size)) as chunks:
            for chunk in chunks:
                first, count = chunk.first, len(chunk.values)
                target = np.empty((count, columns)) if result is None else result[first:][:count]
                self._fill(target, chunk, affine)
                call.report("Projecting", first + count, loader.rows)
                yield first, target
        loader.warn_of_skipped()

    def _fill(self, target: Any, chunk: Chunk, affine: Affine) -> None:
        stream = self.call.stream
        mapped = target if isinstance(target, Array) else stream.empty(target.shape, np.float64)
        project(stream, chunk.values, invalid_flags(self.loader, chunk), affine, mapped)
        if mapped is not target:
            stream.copy(target, mapped)
