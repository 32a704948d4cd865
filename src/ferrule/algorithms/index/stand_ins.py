"""Queries to calibrate on: samples of real ones, or rows made to stand for queries never seen."""

import functools
from contextlib import closing

import numpy as np

from ferrule.algorithms.index.recall_tuning import SAMPLE_QUERIES
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import rows_that_fit
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.validate import validate

NEAR = 129  # a row itself, and the most near-copies that are recognised as such
_GAP = 3  # near-copies are this many times nearer to each other than to any other row
_BATCH_BYTES = 16 << 20


@functools.lru_cache(16)
def spread_over(count: int, most: int) -> RowIds:
    """Up to `most` of `count` places: one from each equal run, so that no period hides a kind."""
    if count <= most:
        return np.arange(count, dtype=np.int32)
    runs = np.arange(most + 1) * count // most
    return (runs[:-1] + np.arange(most) * 2654435761 // 65536 % np.diff(runs)).astype(np.int32)


def calibration_queries(asked: ChunkLoader, metric: Metric) -> HostArray:
    """A sample, after refusing or skipping invalid queries as a search would."""
    each = 2 * asked.bytes_per_row + 16
    size = rows_that_fit(asked.call, 0, each, _BATCH_BYTES // each, "read the queries")
    with closing(asked.chunks(size)) as chunks:
        for chunk in chunks:
            asked.account_for(chunk, validate(asked.call.stream, chunk.values, metric)[1])
    asked.warn_of_skipped()
    if not len(sample := sample_queries(asked, metric, SAMPLE_QUERIES)):
        raise InputError(
            f"calibrate: {asked.source.name} has no valid queries. Give a few hundred."
        )
    return sample


def sample_queries(asked: ChunkLoader, metric: Metric, most: int) -> HostArray:
    """A copy of up to `most` of the valid queries."""
    stream, source, chosen = asked.call.stream, asked.source, spread_over(asked.rows, most)
    if source.matrix is not None:
        sample = source.matrix[chosen]
    elif (whole := asked.whole) is not None:
        chosen = np.setdiff1d(chosen, whole.unreadable) if len(whole.unreadable) else chosen
        everything = len(chosen) == asked.rows
        sample = stream.download(
            whole.values if everything else gather_rows(stream, whole.values, chosen)
        )
    else:
        parts = [np.empty((0, asked.width), asked.dtype)]
        with closing(source.batches(_BATCH_BYTES)) as batches:  # type: ignore[type-var]
            for batch in batches:
                own = np.setdiff1d(chosen - batch.start, batch.unreadable)
                parts.append(batch.values[own[(own >= 0) & (own < len(batch.values))]])
        sample = np.concatenate(parts)
    usable: HostArray = sample[widened(sample, metric)[1]]
    return usable


def away_from_copies(rows: HostArray, metric: Metric, near: Floats) -> HostArray:
    """Moves each of `rows` that has copies or near-copies as far away as the next other row is.

    Hiding a row from itself would leave its copies to be found, which any index does at once. A
    new query is as far from its nearest row as distinct rows are from each other. `near` has each
    row's NEAR lowest values of `metric`, which is not a product.
    """
    lengths = np.sqrt(metric.sum_of_value(near[:, 1:]))
    gaps = np.isfinite(lengths[:, 1:]) & (lengths[:, 1:] > _GAP * lengths[:, :-1])
    beyond = lengths.shape[1] - 1 - gaps[:, ::-1].argmax(axis=1)
    steps = np.where(gaps.any(axis=1), lengths[np.arange(len(rows)), beyond], 0)
    only_copies = lengths[:, -1] == 0
    if not steps.any() and not only_copies.any():
        return rows
    wide, random = widened(rows, metric)[0], np.random.default_rng(0)
    # Differences between rows lie in the directions in which the data varies.
    directions = wide[random.permutation(len(rows))] - wide[random.permutation(len(rows))]
    sizes = np.linalg.norm(directions, axis=1)
    steps[only_copies] = sizes[only_copies] / 2
    wide += directions * (steps / np.where(sizes > 0, sizes, 1))[:, None]
    with np.errstate(over="ignore"):
        moved = wide.astype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)
    return np.where(widened(moved, metric)[1][:, None], moved, rows.astype(moved.dtype))
