"""Tables with columns to filter on, and the masks that comparisons mean."""

import operator

import numpy as np
import pyarrow as pa

SIGNS = {
    **{"=": operator.eq, "!=": operator.ne, "<": operator.lt},
    **{"<=": operator.le, ">": operator.gt, ">=": operator.ge},
}


def table(vectors, **columns):
    flat = pa.array(vectors.ravel())
    return pa.table(
        {"vector": pa.FixedSizeListArray.from_arrays(flat, vectors.shape[1]), **columns}
    )


def mask_of(own, sign, asked):
    """For masked arrays, whose masked entries are nulls."""
    return np.ma.filled(SIGNS[sign](own[None], asked[:, None]), False)
