"""What the steps of an exact search hand to each other."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Stream

Precision = Literal["bits", "int8", "float16", "int16"]  # the widest is float16 on a GPU


def line_bytes(width: int, precision: Precision) -> int:
    """Of one line of a code on a GPU: see tiles.cuh. A few short lines may pad bits less."""
    if precision != "bits" or width > 3 * 64:
        return LINE_BYTES
    return min((n for n in (LINE_BYTES, 64, 32) if width <= 3 * n), key=lambda n: -width % n)


def packing(metric: Metric, width: int) -> dict[str, int]:
    """What a kernel that reads vectors must be told, if they are packed bits."""
    return {"PACKED": line_bytes(width, "bits")} if metric.counts_bits else {}


def code_bytes(width: int, precision: Precision) -> int:
    """The size of one quantized vector on a GPU."""
    size = width * (1 if precision in ("bits", "int8") else 2)
    return size + -size % line_bytes(width, precision)


@dataclass(frozen=True, slots=True)
class QuantParams:
    """Vectors are quantized as (vector - centre) * scale, after normalising under cosine."""

    metric: Metric
    centre: Array
    scale: float
    precision: Precision


class RowKeys(NamedTuple):
    """A filter's keys for quantized rows. With a `lead`, they lie in the classes of a `Layout`."""

    share: float
    rest: float
    lead: int | None
    edges: HostArray
    starts: HostArray | None  # the first position of each class, and then the count
    by_position: Array | None = None  # on a GPU: tests x the positions of whole tiles


@dataclass(frozen=True, slots=True)
class QuantizedRows:
    """Some of the rows of `values`, ready to be scanned. Row numbers count within `values`."""

    values: Array
    params: QuantParams
    count: int  # positions in the quantized copy
    invalid: RowIds  # rows left out as invalid, in order
    codes: Array
    terms: Array  # by position: the error terms and the row's number
    tile_terms: Array | None = None
    lengths: Array | None = None  # by row number, under cosine on a GPU
    on_host: Any = None  # on the CPU: the `Tiles` in `codes`, which hold the terms too
    # The arrays of the last small-batch search, which the next one need not allocate again.
    spare: deque[tuple["QuantizedQueries", Array]] = field(default_factory=lambda: deque(maxlen=1))
    keys: RowKeys | None = None
    # The same rows with keys, and the host arrays that those came from: see filtering/reuse.py.
    readied: dict[bool, tuple[list[HostArray], "QuantizedRows"]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def tiles(self) -> int:
        return -(-self.count // TILE_ROWS)

    @property
    def blocks(self) -> int:
        """The lines in one code: see tiles.cuh."""
        precision = self.params.precision
        return code_bytes(self.width, precision) // line_bytes(self.width, precision)

    @property
    def defines(self) -> dict[str, int]:
        """What a kernel must be told about the codes."""
        whole = self.params.precision != "float16"
        return {"INT8": int(whole), **packing(self.params.metric, self.width)}


class QuantizedQueries:
    """A batch of queries: all of a matrix, or its rows `slots`."""

    def __init__(
        self, stream: Stream, slots: RowIds | None, exact: Array, codes: Array, terms: Array | None
    ) -> None:
        self.count, self.codes, self.terms = len(exact), codes, terms
        self.slots = None if slots is None else stream.upload(slots)
        self.exact = exact  # float64, normalised under cosine
        self.cost_lines = stream.empty((self.count, 2), np.float64)  # see error_bound.cuh
        # The highest cost that can still be in the answer; -inf for an invalid query.
        self.limits = stream.empty((self.count,), np.float32)
        self.counters = stream.zeros((len(Counters._fields),), np.uint64)


class Counters(NamedTuple):
    """A batch's counters, in the order of counters.cuh."""

    pairs: int  # asked for since the last merge; those past the capacity were not written
    unfinished: int  # queries with rows left for another pass
    deferred: int  # queries with too many rows for their list
    invalid: int  # queries that are not searched

    @classmethod
    def read(cls, stream: Stream, queries: QuantizedQueries) -> "Counters":
        return cls(*stream.download(queries.counters).tolist())

    @classmethod
    def reset(cls, stream: Stream, queries: QuantizedQueries) -> None:
        stream.copy(queries.counters, np.zeros(len(cls._fields), np.uint64))


PAIRS, UNFINISHED, DEFERRED, INVALID_QUERIES = range(len(Counters._fields))


class OwnRows(IntEnum):
    """What a query that is also a row may not be paired with. Numbered as in select.cu."""

    KEEP_ALL = 0
    DROP_OWN = 1
    DROP_UP_TO_OWN = 2


class Pairs:
    """Pairs of a query and a row that await their exact distance, grouped by query."""

    BYTES = 16

    def __init__(self, stream: Stream, queries: int, capacity: int) -> None:
        self.capacity = capacity
        self.queries = stream.empty((capacity,), np.int32)
        self.rows = stream.empty((capacity,), np.int32)
        self.distances = stream.empty((capacity,), np.float64)
        self.spans = stream.empty((queries, 2), np.int32)  # each query's first pair, and how many
