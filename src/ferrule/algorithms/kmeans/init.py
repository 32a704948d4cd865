"""K-means initialisation: given centroids, random rows or k-means++."""

import math

import numpy as np

from ferrule.algorithms.kmeans.rows import Rows
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Report
from ferrule.errors import FerruleError, InputError
from ferrule.ops.common.arrays import HostArray, to_host
from ferrule.ops.common.metrics import why_invalid
from ferrule.ops.common.validate import validate
from ferrule.ops.kmeans import init
from ferrule.ops.kmeans.assign import widen_centroids
from ferrule.ops.kmeans.init.sampling import sampler_type
from ferrule.runtime import Array
from ferrule.runtime.interop import device_matrix

_SAMPLE_PER_CLUSTER = 16
_SMALLEST_SAMPLE = 512


def first_centroids(rows: Rows, settings: Settings, report: Report) -> Array:
    stored: Array | HostArray
    if not isinstance(settings.init, str):
        stored = _given(rows, settings)
    elif settings.plus_plus:
        stored = _plus_plus(rows, settings, np.random.default_rng(settings.seed), report)
    else:
        numbers = _random_rows(rows, settings.clusters, np.random.default_rng(settings.seed))
        stored = rows.fetch(numbers, on_device=True)
    return widen_centroids(rows.stream, stored, settings.metric)


def _given(rows: Rows, settings: Settings) -> Array:
    stream, given = rows.stream, settings.init
    if isinstance(given, np.ndarray):
        values = stream.upload(given)
    else:
        try:
            values = device_matrix(given, stream=stream)
        except FerruleError:  # it is on another device than the rows
            with CallContext(given) as there:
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

    A pass gives every row's cost. A sample is drawn by cost, and centres are chosen within it for
    as long as it represents the rows.
    """
    stream, clusters = rows.stream, settings.clusters
    size = min(max(_SAMPLE_PER_CLUSTER * clusters, _SMALLEST_SAMPLE), init.LARGEST_SAMPLE)
    trials = min(2 + int(math.log(clusters)), init.MOST_TRIALS)
    on_device = init.runs_on_device(stream, clusters)
    centres, count = [to_host(stream, rows.fetch(_random_rows(rows, 1, random)))], 1
    sampler = sampler_type(stream)(stream, rows.count, random)
    while count < clusters:
        report("Choosing a start", count, clusters)
        rows.assign(widen_centroids(stream, centres[-1], settings.metric))
        drawn, costs, threshold = sampler.draw(rows.costs(), size)
        if not len(drawn):  # every row is a centre already
            centres.append(np.repeat(centres[0], clusters - count, axis=0))
            break
        weights = np.maximum(1, threshold / costs)
        least_mass = threshold * size / 4
        sample = init.WeightedSample(rows.fetch(drawn, on_device), costs, weights, least_mass)
        most = min(clusters - count, size // 4 if threshold else size)
        draws = random.random((most, trials), np.float32)
        centres.append(init.choose_centres(stream, sample, settings.metric, draws))
        count += len(centres[-1])
        del sample  # before the next pass allocates
    report("Choosing a start", clusters, clusters)
    return np.concatenate(centres)
