"""Search of packed bits: beside faiss on the CPU, and beside the unpacked bits on a card."""

from functools import partial

import numpy as np

import ferrule
from benchmarks import cpu
from benchmarks.harness import Case, Skipped, WrongAnswer, main, repeat

K = 10
CHECKED_QUERIES = 8


def bits_for(case: Case, count: int, width: int | None) -> np.ndarray:
    """Random rows of `width` bytes, or else the signs of `lines`."""
    if width is None:
        return np.packbits(cpu.lines(case, count, 384) > 0, axis=1)
    return np.random.default_rng(0).integers(0, 256, (count, width), np.uint8)


def checks_for(rows: np.ndarray, queries: np.ndarray):
    """For our rows and distances, and for a peer's distances: it may order ties otherwise."""
    counts = np.array([np.bitwise_count(rows ^ q).sum(axis=1) for q in queries[:CHECKED_QUERIES]])
    order = np.argsort(counts, axis=1, kind="stable")[:, :K]

    def same_distances(distances) -> str:
        if not np.array_equal(distances[:CHECKED_QUERIES], np.take_along_axis(counts, order, 1)):
            raise WrongAnswer("the distances differ from a count of the bits")
        return "exact"

    def exact(found) -> str:
        if not np.array_equal(found.indices[:CHECKED_QUERIES], order):
            raise WrongAnswer("the rows differ from a stable sort's")
        return same_distances(found.distances)

    return exact, same_distances


def time_ferrule(rows, queries, indexed: bool):
    search = partial(ferrule.knn, rows, metric="hamming", device="cpu")
    if indexed:
        search = ferrule.ExactIndex.build(rows, metric="hamming", device="cpu").search
    search(queries[:64], k=K)
    return repeat(partial(search, queries, k=K))


def time_faiss(rows, queries, use_heap: bool):
    import faiss

    index = faiss.IndexBinaryFlat(8 * rows.shape[1])
    index.use_heap = use_heap
    index.add(rows)
    index.search(queries[:64], K)
    return repeat(lambda: index.search(queries, K)[0])


def on_cpu(case: Case, width: int | None, **settings) -> None:
    work = cpu.Work(**settings)
    count = case.size(work.queries)
    queries, rows = np.split(bits_for(case, count + case.size(work.rows), width), [count])
    exact, same_distances = checks_for(rows, queries)

    def timed(function, how: bool):
        variables = cpu.settings_for(work)
        return partial(cpu.on_cores, work.cores, function, rows, queries, how, **variables)

    case.record("ferrule", timed(time_ferrule, work.indexed), exact)
    for label, use_heap in (("faiss-cpu, heap", True), ("faiss-cpu, counting", False)):
        case.record(label, timed(time_faiss, use_heap), same_distances, role="peer")


def on_card(case: Case, width: int | None, queries: int, indexed: bool = False) -> None:
    count = case.size(queries)
    asked, rows = np.split(bits_for(case, count + case.size(990_000), width), [count])
    exact, _ = checks_for(rows, asked)
    with ferrule.Device("auto") as device:
        if device.kind != "cuda" and not case.options.smoke:
            raise Skipped("needs a GPU")
        for label, role, metric, form in (
            ("ferrule", "ours", "hamming", np.asarray),
            ("ferrule, unpacked", "peer", "sqeuclidean", partial(np.unpackbits, axis=1)),
        ):
            data, own = (device.streams[0].upload(form(side)) for side in (rows, asked))
            with ferrule.ExactIndex.build(data, metric=metric, device=device) as index:
                search = index.search if indexed else partial(ferrule.knn, data, metric=metric)
                case.time(label, partial(search, own, k=K, device=device), exact, role=role)
                case.note(f"its index holds {index.device_bytes / len(rows):.0f} bytes a row")


CASES = {
    "hamming/lines": partial(on_card, width=None, queries=10_000),
    "hamming/1024-bits": partial(on_card, width=128, queries=10_000),
    "hamming/one-query": partial(on_card, width=128, queries=1, indexed=True),
    "cpu/hamming-lines": partial(on_cpu, width=None),
    "cpu/hamming-64-bits": partial(on_cpu, width=8),
    "cpu/hamming-1024-bits": partial(on_cpu, width=128),
    "cpu/hamming-avx2": partial(on_cpu, width=128, avx2_only=True),
    "cpu/hamming-one-query": partial(on_cpu, width=128, queries=1, indexed=True),
}

if __name__ == "__main__":
    main(CASES)
