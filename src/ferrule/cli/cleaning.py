"""From a table of duplicate groups to the input without its redundant rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ferrule.tables import Source, take
from ferrule.tables.buffers import Values, to_numpy


def _values(groups: pa.Table, name: str) -> Values:
    return np.concatenate([np.empty(0, np.int64), *map(to_numpy, groups[name].chunks)])


def count_groups(groups: pa.Table) -> int:
    return int((_values(groups, "row") == _values(groups, "group_row")).sum())


def redundant_rows(groups: pa.Table) -> Values:
    return np.sort(_values(groups, "row")[_values(groups, "keep") == 0])


def without_rows(source: Source, rows: Values, as_text: bool) -> Iterator[pa.RecordBatch]:
    """All columns of the source, types intact, less the sorted `rows`."""
    start = 0
    for batch in source.table_batches(as_text):
        first, last = np.searchsorted(rows, [start, start + batch.num_rows])
        staying = np.delete(np.arange(batch.num_rows), rows[first:last] - start)
        start += batch.num_rows
        columns = [take(column, staying) for column in batch.columns]
        yield pa.RecordBatch.from_arrays(columns, schema=batch.schema)
