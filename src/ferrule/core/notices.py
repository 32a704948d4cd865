"""Warnings that point at the user's call."""

import sys
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import SkippedRowsWarning

_PACKAGE = str(Path(__file__).parents[1])


def warn_of_skipped(rows: NDArray[np.int64], name: str) -> None:
    if len(rows):
        count = f"{len(rows):,} invalid row{'s' * (len(rows) > 1)}"
        warn(f"skipped {count} of {name}; the first is row {rows[0]}", SkippedRowsWarning)


def warn(message: str, category: type[Warning]) -> None:
    """Warns in the name of the first caller outside this package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
