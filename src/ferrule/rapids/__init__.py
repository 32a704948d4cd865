"""cuVS on ferrule's streams and budgets, and results as cuDF frames. RAPIDS loads on first use."""

from ferrule.rapids.frames import to_cudf
from ferrule.rapids.resources import cuvs

__all__ = ["cuvs", "to_cudf"]
