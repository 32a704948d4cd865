"""Decides whether a radius search skips pairs, and if so partitions its rows."""

from typing import NamedTuple

import numpy as np

from ferrule.algorithms.exact.pruning.partition import (
    LEAST_SAMPLE,
    bytes_to_train,
    near_together,
    train_partition,
)
from ferrule.algorithms.exact.pruning.rows import fetch, label_rows
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import MOST_ROWS_AT_ONCE, Allowance
from ferrule.ops.common.arrays import Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates import lists_for, plan, speeds_for
from ferrule.ops.duplicates.lists import Labels, Partition
from ferrule.ops.kmeans import assign

_LABELLING_BYTES = 2 << 30  # a larger chunk only delays the first step
_REGIONS_PER_FILL = 8  # compact runs of lists for each time that the rows would fill the memory


class Pruning(NamedTuple):
    """A partition, what it is expected to leave, and the labels of the two sources' rows."""

    partition: Partition
    estimate: plan.Estimate
    rows: Labels
    queries: Labels


def count_passing(loader: ChunkLoader, mask: Mask | None) -> int:
    return loader.rows if mask is None else int(np.count_nonzero(mask))


def sample_of(mask: Mask | None, rows: int, size: int) -> RowNumbers:
    """Up to `size` of the `rows` rows that `mask` passes, in order and evenly spread."""
    size = min(size, rows)
    edges = np.linspace(0, rows, size + 1).astype(np.int64)
    picks = edges[:-1] + (np.random.default_rng(0).random(size) * np.diff(edges)).astype(np.int64)
    return picks if mask is None or rows == len(mask) else np.flatnonzero(mask).take(picks)


def sample_that_fits(loader: ChunkLoader, lists: int, rows: int, memory: int) -> tuple[int, int]:
    """Up to `lists`, and up to `rows` for each, which can be trained and used in `memory` bytes."""
    stream, width = loader.call.stream, loader.width
    while lists >= plan.FEWEST_LISTS:
        training = bytes_to_train(stream, lists, lists * rows, width, width * loader.dtype.itemsize)
        if max(training, 2 * lists_for(stream).least_work(lists, width)) <= memory:
            break
        lists, rows = (lists, rows * 3 // 4) if rows > LEAST_SAMPLE else (lists * 3 // 4, rows)
    return lists, rows


def load_if_roomy(loader: ChunkLoader) -> int:
    """Keeps all rows on the device, unless that crowds out their codes. Returns what is left."""
    kind, stored = lists_for(loader.call.stream), loader.rows * loader.bytes_per_row
    codes, work = loader.rows * kind.bytes_per_row(loader.width), kind.MOST_WORKING_BYTES
    size = Allowance(loader.call, stored + 2 * codes + 5 * work).size
    roomy = stored + min(stored, codes + min(work, size // 5)) <= size
    if stored and roomy and loader.rows <= MOST_ROWS_AT_ONCE:
        loader.load()
        return size - stored
    return size


def is_decoded(loader: ChunkLoader) -> bool:
    """Whether each pass over the rows decodes a file."""
    return loader.whole is None and bool(loader.source.files) and loader.source.raw is None


def labelled(loader: ChunkLoader, partition: Partition, mask: Mask | None) -> Labels:
    stream, (lists, width) = loader.call.stream, partition.centroids.shape
    per_row = 2 * loader.bytes_per_row + assign.bytes_per_row(stream, width)
    fixed = 2 * assign.fixed_bytes(stream, lists, width)
    most = max(1, min(loader.rows, _LABELLING_BYTES // per_row))
    size = Allowance(loader.call, fixed + most * per_row).rows(fixed, per_row, most)
    return label_rows(loader, partition, mask, size)


def partition_for(
    loader: ChunkLoader, mask: Mask | None, metric: Metric, radius: float, sizes: plan.Sizes,
    memory: int,
) -> tuple[Partition, plan.Estimate] | None:  # fmt: skip
    """Trains on the rows that `mask` passes. None if the plain scan is expected to be faster."""
    call, speeds = loader.call, speeds_for(loader.call.stream, loader.width)
    lists, each = sample_that_fits(loader, plan.list_count(speeds, sizes), speeds.sample, memory)
    if lists < plan.FEWEST_LISTS:
        return None
    call.report("Sampling", 0, 1)
    picks = sample_of(mask, count_passing(loader, mask), lists * each)
    trained = train_partition(call.stream, fetch(loader, picks), metric, radius, lists, sizes)
    call.report("Sampling", 1, 1)
    return trained


def plan_pruning(
    data: ChunkLoader, queries: ChunkLoader, metric: Metric, radius: float,
    mask: Mask | None, asked: Mask | None, scanned: float,
) -> Pruning | None:  # fmt: skip
    """None where the plain scan, of the share `scanned` of all pairs, is expected to be faster."""
    kind, alone = lists_for(data.call.stream), queries is data
    speeds = speeds_for(data.call.stream, data.width)
    rows, others = count_passing(data, mask), count_passing(queries, asked)
    sizes = plan.Sizes(rows, others, rows * others * scanned * (speeds.own_share if alone else 1))
    if alone and sizes.plain >= speeds.fewest_pairs:
        mask = None if mask is None or asked is None else mask | asked
        sizes = plan.Sizes(count_passing(data, mask), None, sizes.plain)
    if metric.is_product or metric.counts_bits or not plan.may_pay(speeds, sizes):
        return None
    memory = [load_if_roomy(loader) for loader in dict.fromkeys([data, queries])][-1]
    larger, chosen = (data, mask) if alone or rows >= others else (queries, asked)
    needed = max(rows, others) * (larger.bytes_per_row + kind.bytes_per_row(data.width))
    if is_decoded(larger) and speeds.reread * larger.rows * needed > sizes.plain * max(memory, 1):
        return None
    if (trained := partition_for(larger, chosen, metric, radius, sizes, memory)) is None:
        return None
    partition, estimate = trained
    if needed > memory * 3 // 4:
        order = near_together(partition.centroids, _REGIONS_PER_FILL * -(-needed // memory))
        partition = partition._replace(centroids=partition.centroids[order])
    labels = labelled(data, partition, mask)
    others_labels = labels if alone else labelled(queries, partition, asked)
    return Pruning(partition, estimate, labels, others_labels)
