"""Lines of a text file that get no row number."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ferrule.errors import SkippedRowsWarning
from ferrule.tables.buffers import nulls, to_numpy
from ferrule.tables.cells import parse_numbers
from ferrule.tables.notices import warn

_LABEL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt):?\s*", re.IGNORECASE).fullmatch
_MOST_NAMED = 10


class Omissions:
    """Counts the lines for each reason, to warn of them once."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = defaultdict(list)

    def add(self, line: int, reason: str) -> None:
        self._counts[reason] += 1
        if self._counts[reason] <= _MOST_NAMED:
            self._lines[reason].append(line)

    def warn(self, name: str) -> None:
        for reason, count in self._counts.items():
            lines = ", ".join(f"line {line}" for line in self._lines[reason])
            lines += f" and {count - _MOST_NAMED:,} more" * (count > _MOST_NAMED)
            message = f"{name}: left out {lines} ({reason}); such a line gets no row number"
            warn(message, SkippedRowsWarning)


def without_total(
    batches: Iterable[pa.RecordBatch],
    numeric: Sequence[str],
    decimal: str,
    left_out: Callable[[], None],
) -> Iterator[pa.RecordBatch]:
    """Leave out a last row that is labelled as a total, if its `numeric` cells prove it to be."""
    sums, sizes = np.zeros(len(numeric)), np.zeros(len(numeric))
    held, last = None, sums
    for batch in batches:
        if batch.num_rows == 0:
            continue
        if held is not None:
            yield held
        parsed = [parse_numbers(batch.column(name), decimal) for name in numeric]
        values = np.array([np.where(nulls(cells), 0, to_numpy(cells)) for cells in parsed])
        values = values.reshape(len(numeric), batch.num_rows)
        values[~(np.abs(values) < 1e200)] = 0
        sums, sizes, last = sums + values.sum(1), sizes + np.abs(values).sum(1), values[:, -1]
        held = batch if _LABEL(batch.column(0)[-1].as_py()) else None
        if held is None:
            yield batch
    if held is not None:
        proven = last.any() and (np.abs(sums - 2 * last) <= 1e-6 * sizes).all()
        if proven:
            left_out()
        yield held.slice(0, held.num_rows - 1) if proven else held
