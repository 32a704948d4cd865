"""Warnings about rows that were left out."""

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import SkippedRowsWarning
from ferrule.tables.notices import warn


def warn_of_skipped(rows: NDArray[np.int64], name: str) -> None:
    if len(rows):
        count = f"{len(rows):,} invalid row{'s' * (len(rows) > 1)}"
        warn(f"skipped {count} of {name}; the first is row {rows[0]}", SkippedRowsWarning)
