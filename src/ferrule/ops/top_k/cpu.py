"""The best k of each row, with NumPy."""

import numpy as np

from ferrule.ops.common.arrays import HostArray


def best_columns(scores: HostArray, k: int, largest: bool) -> tuple[HostArray, HostArray]:
    """Each row's best `k` columns, best first, and the column of its first NaN or -1."""
    first_nans = np.full(len(scores), -1)
    if scores.dtype.kind in "iu":
        keys = ~scores if largest else scores
    else:
        keys = scores.astype(np.float64 if scores.itemsize == 8 else np.float32)
        if largest:
            np.negative(keys, out=keys)
        if (nans := np.isnan(keys)).any():
            first_nans = np.where(nans.any(axis=1), nans.argmax(axis=1), -1)
            keys[nans] = 0
    bar = np.partition(keys, k - 1, axis=1)[:, k - 1 : k]
    chosen = keys <= bar
    if np.count_nonzero(chosen) > k * len(keys):
        tied = keys == bar
        places = k - np.count_nonzero(keys < bar, axis=1, keepdims=True)
        chosen &= ~tied | (np.cumsum(tied, axis=1, dtype=np.uint32) <= places)
    columns = np.flatnonzero(chosen).reshape(-1, k) % keys.shape[1]
    order = np.argsort(np.take_along_axis(keys, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), first_nans
