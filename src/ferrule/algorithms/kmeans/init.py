"""The first centroids."""

import math

import numpy as np

from ferrule.algorithms.kmeans.rows import Rows, to_host
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Report
from ferrule.errors import FerruleError, InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.metrics import why_invalid
from ferrule.ops.common.validate import validate
from ferrule.ops.kmeans import init as seeding
from ferrule.ops.kmeans.assign.centroids import centroids_from
from ferrule.ops.kmeans.init.sampling import Lottery
from ferrule.runtime import Array
from ferrule.runtime.interop import device_matrix

_POOL_PER_CLUSTER = 16
_SMALLEST_POOL = 512


def first_centroids(rows: Rows, settings: Settings, report: Report) -> Array:
    stored: Array | HostArray
    if not isinstance(settings.init, str):
        stored = _given(rows, settings)
    elif settings.plus_plus:
        stored = _plus_plus(rows, settings, np.random.default_rng(settings.seed), report)
    else:
        numbers = _random_rows(rows, settings.clusters, np.random.default_rng(settings.seed))
        stored = rows.fetch(numbers, on_device=True)
    return centroids_from(rows.stream, stored, settings.metric)


def _given(rows: Rows, settings: Settings) -> Array:
    stream, init = rows.stream, settings.init
    if isinstance(init, np.ndarray):
        values = stream.upload(init)
    else:
        try:
            values = device_matrix(init, stream=stream)
        except FerruleError:  # it is on another device than the rows
            with CallContext(init) as there:
                on_host = there.stream.download(ChunkLoader(there, there.sources[0]).load().values)
            values = stream.upload(on_host)
    settings.check_init(values.shape, rows.width, "the data")
    if len(invalid := validate(stream, values, settings.metric)[1]):
        row = int(invalid[0])
        raise InputError(f"row {row} of init {why_invalid(stream.download(values[row : row + 1]))}")
    return values


def _random_rows(rows: Rows, count: int, random: np.random.Generator) -> HostArray:
    """The numbers of distinct valid rows, in order."""
    ranks = np.sort(random.choice(rows.count - len(rows.invalid), count, replace=False))
    valid_before = rows.invalid - np.arange(len(rows.invalid))
    return ranks + np.searchsorted(valid_before, ranks, side="right")


def _plus_plus(
    rows: Rows, settings: Settings, random: np.random.Generator, report: Report
) -> HostArray:
    """Greedy k-means++, with one pass over the rows for many centres instead of one for each.

    A pass gives every row's cost. A pool is drawn by cost, without replacement (priority sampling),
    and centres are chosen within it for as long as it represents the rows.
    """
    stream, clusters = rows.stream, settings.clusters
    size = min(max(_POOL_PER_CLUSTER * clusters, _SMALLEST_POOL), seeding.LARGEST_POOL)
    trials = min(2 + int(math.log(clusters)), seeding.MOST_TRIALS)
    on_device = seeding.runs_on_device(stream, clusters)
    centres, count = [to_host(stream, rows.fetch(_random_rows(rows, 1, random)))], 1
    lottery = Lottery(stream, rows.count, random)
    while count < clusters:
        report("Choosing a start", count, clusters)
        rows.assign(centroids_from(stream, centres[-1], settings.metric))
        drawn, costs, bar = lottery.draw(rows.costs(), size)
        if not len(drawn):  # every row is a centre already
            centres.append(np.repeat(centres[0], clusters - count, axis=0))
            break
        weights = np.maximum(1, bar / costs)
        pool = seeding.Pool(rows.fetch(drawn, on_device), costs, weights, bar * size / 4)
        most = min(clusters - count, size // 4 if bar else size)
        draws = random.random((most, trials), np.float32)
        chosen = seeding.choose(stream, pool, settings.metric, draws)
        del pool
        centres.append(chosen)
        count += len(chosen)
    report("Choosing a start", clusters, clusters)
    return np.concatenate(centres)
