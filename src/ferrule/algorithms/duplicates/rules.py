"""`similarity=`, `where=` and `prefer=`: which pairs count, and which row of a pair stays."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.algorithms.duplicates.grouping import Copies
from ferrule.core.arguments import finite_number
from ferrule.core.filters import Filter
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask, RowNumbers
from ferrule.ops.common.pair_filter import KeyTest, PairFilter
from ferrule.tables import Source
from ferrule.tables.buffers import plain, to_numpy, without_views
from ferrule.tables.wording import printable, quoted

_DIRECTIONS = {"max": "descending", "min": "ascending"}


def radius_for(similarity: Any) -> float:
    """The largest distance d for which 1 - d >= similarity holds in float64."""
    least = finite_number(similarity, "similarity")
    if not -1 <= least <= 1:
        raise InputError(f"similarity is {similarity!r}, but a cosine lies between -1 and 1")
    low, high = 0.0, 3.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if 1 - middle >= least else (low, middle)
    return low


def check_rules(data: Source, other: Source | None, where: Any, prefer: Any) -> Filter:
    """Refuses what has no meaning for duplicates. Returns the filter."""
    if prefer is not None and other is not None:
        raise InputError(
            "prefer has no use with against, where every row that has a match is dropped. "
            "Leave one of them out."
        )
    chosen, asking = Filter.of(where), other or data
    for text, sign in chosen.query_signs(asking):
        if sign not in ("=", "!="):
            raise InputError(
                f"where {text!r}: being duplicates is mutual, so only = and != can compare two "
                "rows. To keep the row with the higher or lower value, use prefer (--prefer)."
            )
    return chosen


class Rules(NamedTuple):
    """The rows of `mask` take part, in the `pairs` that pass and in this `order`. None is all."""

    mask: Mask | None = None
    pairs: PairFilter | None = None
    mutual: bool = True  # whether a pair passes in either order, as it need not for two columns
    order: RowNumbers | None = None  # the rows, best first
    ranks: RowNumbers | None = None  # each row's place in it

    @classmethod
    def of(cls, data: Source, rows: int, other: Source | None, where: Any, prefer: Any) -> "Rules":
        mask, pairs = check_rules(data, other, where, prefer).select(data, rows, other or data)
        tests = () if pairs is None else pairs.tests
        mutual = other is None and all(_is_mutual(test, mask) for test in tests)
        if prefer is None:
            return cls(mask, pairs, mutual)
        order, ranks = _best_first(data, prefer), np.empty(rows, np.int64)
        ranks[order] = np.arange(rows)
        return cls(mask, pairs, mutual, order, ranks)

    @property
    def copies_match(self) -> bool:
        """Whether rows that are equal in their vectors and their keys pass the filter together."""
        return self.pairs is None or not any(test.negated for test in self.pairs.tests)

    def alike(self, copies: Copies) -> Copies:
        """Of rows with equal vectors, those with equal keys too, each with the best of them."""
        if not self.mutual:
            return Copies(copies.rows[:0], copies.firsts[:0])
        tests = () if self.pairs is None else self.pairs.tests
        keys = [test.keys for test in tests]
        # No NaN equals another, so each gets a key to itself.
        keys += [np.cumsum(nan) * nan for test in tests if (nan := test.low > test.high).any()]
        return copies.split_by(keys, self.ranks)


def _is_mutual(test: KeyTest, mask: Mask | None) -> bool:
    """Each row must ask for its own key, or be as a NaN: ask for none, and not be asked for."""
    keys, low, high = (part if mask is None else part[mask] for part in test[:3])
    odd = (low != keys) | (high != keys)
    if not odd.any():
        return True
    return bool((low[odd] > high[odd]).all() and not np.isin(keys[odd], keys[~odd]).any())


def _best_first(source: Source, prefer: Any) -> RowNumbers:
    """Nulls and NaNs come last, and ties stay in row order."""
    import pyarrow.compute as pc

    direction, _, name = prefer.partition(":") if isinstance(prefer, str) else ("", "", "")
    if (direction := direction.strip().lower()) not in _DIRECTIONS or not name.strip():
        raise InputError(
            f"prefer is {printable(repr(prefer))}: write max:COLUMN or min:COLUMN, "
            "such as max:quality."
        )
    column = _as_meant(source, name.strip())
    if not len(column) or pa.types.is_null(column.type):
        return np.arange(len(column))
    try:
        values = pa.chunked_array([plain(chunk) for chunk in column.chunks])
        values = values.cast(without_views(values.type))
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
            values = pc.if_else(pc.is_nan(values), pa.nulls(1, values.type)[0], values)
        order = pc.array_sort_indices(values.combine_chunks(), order=_DIRECTIONS[direction])
    except pa.ArrowException:
        raise InputError(
            f"prefer {prefer!r}: the column holds {printable(str(column.type))}, which has no "
            "order. Name one of numbers, dates or text."
        ) from None
    return to_numpy(order).astype(np.int64)


def _as_meant(source: Source, name: str) -> pa.ChunkedArray:
    """A text file's numbers and dates as such, since "9" would otherwise beat "10"."""
    from ferrule.core.filter_cells import LOCAL, OddCell, holds_text, read_as, reading_of, trimmed

    column = source.column(name)
    if not source.textual or not holds_text(column):
        return column
    cells = filter(None, trimmed(column[:64]).to_pylist())
    if (reading := next(filter(None, map(reading_of, cells)), None)) is None:
        return column
    if reading is LOCAL:
        raise InputError(
            f"prefer: column {name!r} of {source.name} is spelled in a way that text does not "
            "order. Write dates as 2024-06-01 and numbers as 1234.5."
        )
    try:
        return read_as(column, reading)
    except OddCell as odd:
        row, cell = odd.args
        raise InputError(
            f"prefer: row {row} of {source.name} has {quoted(cell)} in column {name!r}, but other "
            f"cells hold {reading.noun}. Correct or empty such cells."
        ) from None
