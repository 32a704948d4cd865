"""Calls the CPU kernels on ragged sizes. As a script, prints the variant and the answers' digests.

The data is made of whole numbers and quotients, which every platform rounds alike.
"""

import hashlib
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import ferrule
from ferrule.ops.native import cpu_kernels

METRICS = ("euclidean", "sqeuclidean", "cosine", "inner_product")
DTYPES = (
    *(np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8),
    *(np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
)
WIDTHS = (1, 3, 15, 16, 17, 33, 67, 130)
CPU = {"device": "cpu"}


def rows(count, width, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, count, width]).integers(1, 127, (count, width))
    return (values if np.dtype(dtype).kind in "iu" else (values - 63.5) / 7).astype(dtype)


def neighbours(found):
    return [found.indices, found.distances]


def table(result):
    columns = result.to_arrow().columns
    return [np.array(repr(column.to_pylist())) for column in columns]


def exact_searches(place=np.asarray):
    for turn, dtype in enumerate(DTYPES * 2):
        width, metric = WIDTHS[(turn + turn // 12) % 8], METRICS[(turn + turn // 12) % 4]
        data, queries = rows(61 + 23 * turn, width, dtype), rows(1 + turn % 14, width, dtype, 1)
        data, queries = place(data), place(queries)
        options = {"metric": metric, **CPU}
        found = ferrule.knn(data, queries, k=1 + turn, **options)
        yield from neighbours(found)
        yield from neighbours(ferrule.knn(data, k=3, memory="1MiB", **options))
        yield from neighbours(ferrule.ExactIndex.build(data, **options).search(queries, 700))
        yield from table(ferrule.within(data, queries, radius=found.distances[0, -1], **options))
        yield ferrule.pairwise(data, queries, **options)


def packed_bits(place=np.asarray):
    for turn, width in enumerate((1, 7, 8, 33, 48, 128, 131)):
        data, queries = (place(rows(n, width, np.uint8) * 2) for n in (301 + turn, 1 + 2 * turn))
        options = {"metric": "hamming", **CPU}
        yield from neighbours(ferrule.knn(data, queries, k=3, **options))
        yield from neighbours(ferrule.ExactIndex.build(data, **options).search(queries, 40))
        yield from table(ferrule.within(data, queries, radius=3 * width, **options))
        yield ferrule.pairwise(data, queries, **options)


def two_tight_clusters(count, width):
    return rows(count, width) / 1024 + 100 * rows(2, width, seed=1)[np.arange(count) % 2]


def rescans(place=np.asarray):
    clusters = place(two_tight_clusters(3001, 19))
    for data in (clusters, place(rows(3, 19)[np.arange(3001) % 3])):
        yield from neighbours(ferrule.knn(data, data[:29], k=2, memory="8MiB", **CPU))
    yield from table(ferrule.within(clusters, clusters[:29], radius=0.02, **CPU))


def duplicates(place=np.asarray):
    for width in (5, 37):
        data = rows(211, width)[np.arange(333) % 211] + rows(333, width, seed=1) // 8 / 64
        yield from table(ferrule.duplicates(place(data), similarity=0.9, **CPU))


def clusterings():
    for turn, dtype in enumerate(DTYPES[:6]):
        data, metric = rows(201 + 37 * turn, WIDTHS[turn + 2], dtype), METRICS[turn % 2 * 2]
        found = ferrule.kmeans(data, 1 + 13 * turn, metric=metric, iterations=3, **CPU)
        yield from (found.labels, found.centroids)


def approximate_searches():
    kinds = [(ferrule.IVFIndex, {"probes": 3}), (ferrule.GraphIndex, {"beam": 17})]
    for turn, (kind, effort) in enumerate(kinds * 3):
        width, dtype = WIDTHS[turn + 2], DTYPES[turn]
        data, queries = rows(601 + 50 * turn, width, dtype), rows(7, width, dtype, 1)
        with tempfile.TemporaryDirectory() as folder:
            kind.build(data, metric=METRICS[turn % 4], **CPU).save(Path(folder, "index"))
            index = ferrule.load(Path(folder, "index"), **CPU)
        yield from neighbours(index.search(queries, 5, **effort))
        yield from neighbours(index.search(queries[0], 5, where=data[:, 0] > 1, **effort))


def digests():
    for part in (
        exact_searches,
        packed_bits,
        rescans,
        duplicates,
        clusterings,
        approximate_searches,
    ):
        digest = hashlib.sha256(b"".join(answer.tobytes() for answer in part()))
        yield f"{part.__name__} {digest.hexdigest()}"


if __name__ == "__main__":
    print(cpu_kernels().variant, *digests(), sep="\n")
