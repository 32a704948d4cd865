"""The results of searches, as arrays and as tables."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.core.context import on_host
from ferrule.core.kept import NOTHING_KEPT, Kept
from ferrule.ops.common.arrays import HostArray, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.tables import from_numpy, take


class RowShaped(ABC):
    """A result that polars, pandas and DuckDB take as a table."""

    @abstractmethod
    def to_arrow(self) -> pa.Table: ...

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


class SomeIds(NamedTuple):
    """The ids of only some rows, whose numbers are in order."""

    rows: RowNumbers
    values: pa.ChunkedArray


def ids_at(ids: pa.ChunkedArray | SomeIds, rows: RowNumbers) -> pa.ChunkedArray:
    if isinstance(ids, SomeIds):
        return take(ids.values, ids.rows.searchsorted(rows))
    return take(ids, rows)


class Ids(NamedTuple):
    """The id columns of the queries and of the searched rows, where they have one.

    `kept` are the other columns that travel into the table.
    """

    queries: pa.ChunkedArray | SomeIds | None = None
    rows: pa.ChunkedArray | SomeIds | None = None
    kept: Kept = NOTHING_KEPT


def table_of(columns: dict[str, Any]) -> pa.Table:
    """A table of NumPy and Arrow columns, without those that are None."""
    arrays = {
        name: from_numpy(column) if isinstance(column, np.ndarray) else column
        for name, column in columns.items()
        if column is not None
    }
    return pa.Table.from_arrays(list(arrays.values()), names=list(arrays))


def _pair_table(
    metric: Metric,
    ids: Ids,
    query: RowNumbers,
    rank: RowNumbers | None,
    neighbor: RowNumbers,
    value: HostArray,
) -> pa.Table:
    table = table_of(
        {
            "query": query,
            "rank": rank,
            "neighbor": neighbor,
            "score" if metric.is_product else "distance": value,
            "query_id": None if ids.queries is None else ids_at(ids.queries, query),
            "neighbor_id": None if ids.rows is None else ids_at(ids.rows, neighbor),
        }
    )
    return ids.kept.add_to(table)


class _Effort(NamedTuple):
    setting: str = "exact"
    value: int | None = None
    recall: float | None = 1.0


class Tuning(_Effort):
    """How a search was answered: with `setting` ("probes" or "beam") at `value`, or exactly.

    `recall` is what was measured on a sample, and None if the caller gave the value. `measured_on`
    is "queries" for a sample of real ones, and "rows" if the index's rows stood in for them. It is
    no part of the tuple, which unpacks as three values.
    """

    measured_on: str | None = None

    def __repr__(self) -> str:
        sample = f", measured_on={self.measured_on!r}" if self.measured_on else ""
        return f"{super().__repr__()[:-1]}{sample})"

    def __str__(self) -> str:
        if self.value is None:
            return "exact search"
        sample = f"a sample of {self.measured_on}" if self.measured_on else "a sample"
        measured = "" if self.recall is None else f" (recall {self.recall:.3f} on {sample})"
        return f"{self.setting}={self.value}{measured}"


class Neighbors(RowShaped):
    """Each query's nearest rows, best first.

    `indices` (int64) and `distances` (float64) are queries x k: NumPy arrays, or `ferrule.Array`s
    if the call was given a stream. Where fewer than k rows qualify, they are padded with -1 and
    with inf (-inf for inner product). `tuning` tells how an approximate index answered.
    """

    tuning = Tuning()

    def __init__(
        self, indices: Any, distances: Any, metric: Metric, ids: Ids, first_query: int = 0
    ) -> None:
        self.indices, self.distances = indices, distances
        self._metric, self._ids, self._first_query = metric, ids, first_query

    def to_arrow(self) -> pa.Table:
        """One line for each query and neighbour. Padding is left out."""
        count, k = self.indices.shape
        neighbor, value = on_host(self.indices).reshape(-1), on_host(self.distances).reshape(-1)
        query = np.repeat(np.arange(self._first_query, self._first_query + count), k)
        rank = np.tile(np.arange(1, k + 1), count)
        if not (found := neighbor >= 0).all():
            query, rank, neighbor, value = query[found], rank[found], neighbor[found], value[found]
        return _pair_table(self._metric, self._ids, query, rank, neighbor, value)

    def __repr__(self) -> str:
        count, k = self.indices.shape
        place = "" if isinstance(self.indices, np.ndarray) else f", on {self.indices.device.name}"
        return f"<Neighbors: {count:,} queries x {k:,}, {self._metric.label}{place}>"


class Matches(RowShaped):
    """Every pair within a radius: by query, then best first."""

    def __init__(
        self,
        query: RowNumbers,
        neighbor: RowNumbers,
        value: NDArray[np.float64],
        metric: Metric,
        ids: Ids,
    ) -> None:
        self._query, self._neighbor, self._value = query, neighbor, value
        self._metric, self._ids = metric, ids

    def to_arrow(self) -> pa.Table:
        return _pair_table(self._metric, self._ids, self._query, None, self._neighbor, self._value)

    def __len__(self) -> int:
        return len(self._query)

    def __repr__(self) -> str:
        return f"<Matches: {len(self):,} pairs, {self._metric.label}>"
