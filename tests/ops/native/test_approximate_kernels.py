"""K-means, IVF and the graph stay inside their arrays, and agree on every instruction set."""

import signal
from pathlib import Path

import ml_dtypes
import numpy as np

import ferrule
from ferrule.ops.graph import cpu as graph_cpu
from ferrule.ops.native import cpu_kernels
from tests.algorithms.index.kinds import KINDS, embeddings
from tests.algorithms.index.test_files import rewrite
from tests.ops.native.guard_pages import assert_stays_in_bounds, guarded, run_guarded

RAGGED = [
    (1, np.float64, "euclidean"),
    (19, ml_dtypes.bfloat16, "cosine"),
    (64, np.int8, "inner_product"),
    (127, np.float32, "sqeuclidean"),
]


def ragged(width, dtype, rows=203):
    data, queries = embeddings(rows, 37, width)
    data[5:9] = data[4]
    return (guarded((10 * part).clip(-127, 127).astype(dtype)) for part in (data, queries))


def one_row_too_many():
    values = guarded(np.ones((3, 5)))
    rows = np.lib.stride_tricks.as_strided(values, (4, 5))
    cpu_kernels().widen_rows(0, rows, np.empty((4, 16)), np.empty(4, bool))
    yield values


def test_the_guard_catches_a_stray_read():
    assert run_guarded(one_row_too_many).returncode in (-signal.SIGSEGV, -signal.SIGBUS)


def cluster():
    for (width, dtype, metric), clusters in zip(RAGGED, (1, 65, 7, 129), strict=True):
        data, _ = ragged(width, dtype)
        if width == 127:
            data[::2] += 1e4  # too tight for int8
            data[3] = 1e30
        metric = "cosine" if metric == "cosine" else "euclidean"
        found = ferrule.kmeans(data, clusters, metric=metric, iterations=2, device="cpu")
        yield from (found.labels, found.centroids, found.inertia)


def search(name):
    kind = KINDS[name]
    for width, dtype, metric in RAGGED:
        data, queries = ragged(width, dtype)
        settings = {
            "ivf": {"lists": 7},
            "quantized": {"lists": 3, "code_bytes": -(-width // 3)},
            "graph": {"degree": 5},
        }[name]
        index = kind.build(data, "cpu", metric=metric, **settings)
        for found in (
            index.search(queries, 3, **kind.knob),
            index.search(guarded(queries[-1:]), 17, **kind.knob),
            index.search(queries, 2, where=guarded(np.arange(203) % 3 == 1), **kind.knob),
        ):
            yield from (found.indices, found.distances)


def test_kmeans():
    assert_stays_in_bounds(cluster)


def search_all():
    for name in "ivf", "quantized", "graph":
        yield from search(name)
    graph_cpu._CACHED_BYTES = 0  # so the entries are sketched
    data, queries = ragged(201, np.float32, 60)
    yield KINDS["graph"].build(data, "cpu", degree=4).search(queries, 3, beam=3).indices


def test_searches():
    assert_stays_in_bounds(search_all)


def search_files(folder):
    queries = guarded(embeddings(1, 9, 19)[1])
    for path in sorted(Path(folder).glob("*.made")):
        found = ferrule.load(path, device="cpu").search(
            queries, 4, **KINDS[path.suffixes[0][1:]].knob
        )
        assert (np.diff(np.sort(found.indices)) > 0).all() and found.indices.min() >= 0
        yield from (found.indices, found.distances)


def test_hand_made_files_that_pass_the_checks(tmp_path):
    """Their numbers are in range, but make no sense."""
    random, largest = np.random.default_rng(0), np.finfo(np.float32).max
    nonsense = {
        "graph": [
            {"edges": lambda a: random.integers(-1, a.max() + 1, a.shape)},
            {"edges": lambda a: a.max(), "entries": lambda a: a.max()},
            {"edges": lambda a: -1, "node_of": random.permutation},
        ],
        "ivf": [{"centroids": lambda a: 2e15 * 0.99, "centre": lambda a: 1e308}],
        "quantized": [
            {"terms": lambda a: random.choice([-largest, 0, largest], a.shape)},
            {"book": lambda a: -128, "codes": lambda a: 255, "members": random.permutation},
        ],
    }
    for name, edits in nonsense.items():
        KINDS[name].build(embeddings(203, 0, 19)[0], "cpu").save(tmp_path / name)
        for number, changes in enumerate(edits):

            def edit(table, sections, changes=changes):
                for section, change in changes.items():
                    sections[section][...] = change(sections[section])

            rewrite(tmp_path / name, tmp_path / f"{number}.{name}.made", edit)
    assert_stays_in_bounds(search_files, tmp_path)
