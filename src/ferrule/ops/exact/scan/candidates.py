"""The rows that a scan could not rule out, as both devices offer them."""

from abc import ABC, abstractmethod

import numpy as np

from ferrule.ops.exact.batch import OwnRows, Pairs, QuantizedQueries, QuantizedRows
from ferrule.ops.exact.scan.plan import Lists, Stage
from ferrule.runtime import Array, Stream

NO_CAP = 2**31 - 1


class Candidates(ABC):
    """One list per query. Query number `slot` is row `own_shift + slot`, as far as `own` cares."""

    def __init__(
        self,
        stream: Stream,
        rows: QuantizedRows,
        queries: QuantizedQueries,
        lists: Lists,
        own: OwnRows = OwnRows.KEEP_ALL,
        own_shift: int = 0,
    ) -> None:
        self.stream, self.rows, self.queries, self.lists = stream, rows, queries, lists
        self.own, self.own_shift = own, own_shift
        self._allocate()
        # For a deferred query: a row that it shares with queries like it, and about how many rows
        # it has. Zeros for the others.
        self.deferred = stream.empty((queries.count, 2), np.int32)

    @abstractmethod
    def _allocate(self) -> None: ...

    @abstractmethod
    def scan(self, stage: Stage) -> None:
        """Lists the stage's rows that may be within each query's limit."""

    @abstractmethod
    def mark(self, stage: Stage, marks: Array) -> None:
        """Sets marks[row] for the rows that may be within any query's limit. Needs a safe stage."""

    @abstractmethod
    def take(self, pairs: Pairs, *, best: int = 0, most: int = NO_CAP) -> None:
        """Moves rows that may still be within the limit from the lists to `pairs`.

        With `best`, about that many of the most promising, and at most `most`. Otherwise all that
        fit, except from a list that overflowed or has more than `most`: its query is deferred.
        """
