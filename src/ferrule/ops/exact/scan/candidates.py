"""The rows that a scan could not rule out, as both devices offer them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ferrule.ops.exact.batch import OwnRows, Pairs, QuantizedQueries, QuantizedRows
from ferrule.ops.exact.filtering.gpu import BatchFilter
from ferrule.ops.exact.scan.plan import BufferSizes, Stage
from ferrule.runtime import Array, Stream

NO_CAP = 2**31 - 1


@dataclass(eq=False)
class Candidates(ABC):
    """One list per query. The rule `own` takes the query in `slot` to be row `own_shift + slot`."""

    MOST_WORKING_BYTES: ClassVar[int]  # more working memory makes no search faster
    RESCAN_ELEMENTS: ClassVar[int]  # refining this many elements takes as long as a rescan
    WIDTH_STEP: ClassVar[int]  # refining pads the width to a multiple of this

    stream: Stream
    rows: QuantizedRows
    queries: QuantizedQueries
    sizes: BufferSizes
    own: OwnRows = OwnRows.KEEP_ALL
    own_shift: int = 0
    filter: BatchFilter | None = None  # no row that fails it is ever selected

    def __post_init__(self) -> None:
        self._allocate()
        # For a deferred query: its first candidate, which similar queries share, and about how
        # many it has. Zeros for the others.
        self.deferred = self.stream.empty((self.queries.count, 2), np.int32)

    @staticmethod
    def resident_blocks(stream: Stream) -> int:
        """How many thread blocks run at once, on a device that has them."""
        return 0

    @abstractmethod
    def _allocate(self) -> None: ...

    @abstractmethod
    def scan(self, stage: Stage) -> None:
        """Lists the stage's rows that may be within each query's limit."""

    @abstractmethod
    def mark(self, stage: Stage, marks: Array) -> None:
        """Sets marks[row] for rows that may be within any limit. The stage must not overflow."""

    @abstractmethod
    def select(self, pairs: Pairs, best: int, most: int) -> None:
        """Moves rows that may still be within the limit from the lists to `pairs`.

        With `best`, about that many of the most promising, and at most `most`. Otherwise all that
        fit, except from a list that overflowed or has more than `most`: its query is deferred.
        """
