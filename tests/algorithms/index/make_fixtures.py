"""Writes this format's missing fixtures: `python -m tests.algorithms.index.make_fixtures`.

Existing ones stand for the files that users already have, so they are never written again.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

import ferrule
from ferrule.algorithms.index.storage.file_format import VERSION
from tests.algorithms.index.kinds import KINDS

SKIPPED = 7
REMOVED = range(50, 81)  # from version 2 on


def rows():
    """120 rows from a formula, with one that is invalid and two pairs of identical rows."""
    values = (np.arange(120 * 8).reshape(120, 8) ** 3 % 1009).astype(np.float32)
    values[[100, 110]], values[SKIPPED] = values[[1, 2]], np.nan
    return values


if __name__ == "__main__":
    table = pa.table({"id": [f"r{row}" for row in range(120)], "vector": list(rows())})
    table = table.append_column("even", [np.arange(120) % 2 == 0])
    for name, kind in KINDS.items():
        path = Path(__file__).parent / "fixtures" / f"{name}-v{VERSION}.ferrule"
        if not path.exists():
            settings = {"lists": 3} if kind.class_name == "IVFIndex" else {}
            how = {"id": "id", "keep": "even", "invalid": "skip"}
            index = kind.build(ferrule.vectors(table[:110], **how), "cpu", **settings)
            index.remove(rows=REMOVED[:-1])  # enough to be dropped
            index.add(table[110:])
            index.remove(rows=REMOVED[-1])
            index.calibrate(rows()[:5], 3)
            index.save(path)
