"""The table that `ferrule pca` writes."""

import numpy as np
import pyarrow as pa

from ferrule.core.results import table_of
from ferrule.ops.common.arrays import Floats
from ferrule.tables import take


def coordinates_table(
    first: int, points: Floats, ids: pa.ChunkedArray | None, *, bare: bool
) -> pa.Table:
    """A line for each valid row. A `bare` matrix has no row numbers, so it keeps rows of NaN."""
    if bare:
        return table_of({"coordinates": np.ascontiguousarray(points)})
    valid = np.flatnonzero(~np.isnan(points[:, 0]))
    rows = first + valid
    columns = {f"pc{number}": column[valid] for number, column in enumerate(points.T, 1)}
    return table_of({"row": rows, **columns, "id": None if ids is None else take(ids, rows)})
