"""Exact kNN among rows on the card, beside cuVS, PyTorch and FlashLib at any precision."""

import contextlib
from functools import partial

import ferrule
from benchmarks import cuvs_peer, gpu
from benchmarks.harness import Case, environment, main, repeat
from benchmarks.reference import Reference

ROWS = 1_000_000
QUERIES = 10_000
VARIANTS = {
    "ferrule, int8 scan": {"FERRULE_SCAN_PRECISION": "int8"},
    "ferrule, float16 scan": {"FERRULE_SCAN_PRECISION": "float16"},
    "ferrule, portable kernel": {"FERRULE_SCAN": "portable"},
}


def is_exact(reference: Reference):
    return lambda found: reference.exact(gpu.to_host(found.indices), gpu.to_host(found.distances))


@contextlib.contextmanager
def searcher(rows, queries, k: int, indexed: bool):
    """ferrule's search. Its time includes preparing the rows, unless an index holds them."""
    if not indexed:
        yield partial(ferrule.knn, rows, queries, k=k, device=gpu.device())
        return
    with ferrule.ExactIndex.build(rows, metric="euclidean", device=gpu.device()) as index:
        yield partial(index.search, queries, k)


def time_torch(case: Case, rows, queries, k: int, reference: Reference, indexed: bool = False):
    from benchmarks import torch_knn

    norms = torch_knn.squared_norms(rows) if indexed else None
    search = gpu.finished(partial(torch_knn.search, rows, queries, k, norms))
    case.time(f"PyTorch {precision_of(rows)}", search, reference.recall, role="peer")


def time_flashlib(case: Case, rows, queries, k: int, reference: Reference):
    def search():
        from flashlib import flash_knn

        return flash_knn(queries, rows, k)[1]

    label = f"FlashLib {precision_of(rows)}"
    case.time(label, gpu.finished(search), reference.recall, role="peer")


def time_cuvs(case: Case, rows, queries, k: int, reference: Reference, indexed: bool):
    for label, metric, copies in (
        ("cuVS float32 L2", "sqeuclidean", lambda: (rows, queries)),
        ("cuVS float16 product", "inner_product", partial(cuvs_peer.as_products, rows, queries)),
    ):

        def measure(metric=metric, copies=copies):
            search = cuvs_peer.brute_force(*copies(), k, metric, indexed)
            search()
            return repeat(search)

        case.record(label, measure, reference.recall, role="peer")


def time_bare_product(case: Case, rows, queries):
    from benchmarks.torch_knn import QUERIES_AT_ONCE

    scores = rows.new_empty(min(len(queries), QUERIES_AT_ONCE), len(rows))

    def multiply():
        for batch in queries.split(QUERIES_AT_ONCE):
            gpu.torch.mm(batch, rows.T, out=scores[: len(batch)])

    case.time("cuBLAS float16 product alone", gpu.finished(multiply), role="yardstick")


def precision_of(tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def compare(case: Case, rows, queries, k: int, indexed: bool = False) -> None:
    case.note(f"{len(rows):,} x {rows.shape[1]}, {len(queries):,} queries, k={k}")
    reference = Reference(rows, queries, k)
    check = is_exact(reference)
    with searcher(rows, queries, k, indexed) as search:
        case.time("ferrule", search, check)
        seconds = case.time("ferrule, on the card", gpu.on_stream(search), check, role="also")
    if gpu.PRESENT and case.wants("variant"):
        for label, variables in VARIANTS.items():
            with environment(**variables), searcher(rows, queries, k, indexed) as search:
                case.time(label, gpu.on_stream(search), check, role="variant")
    if case.wants("peer"):
        halves = rows.half(), queries.half()
        for copies in ((rows, queries), halves):
            time_torch(case, *copies, k, reference, indexed)
            time_flashlib(case, *copies, k, reference)
        time_bare_product(case, *halves)
        time_cuvs(case, rows, queries, k, reference, indexed)
    gpu.note_share_of_ceiling(case, seconds, len(queries), rows.numel())


def real(case: Case) -> None:
    gpu.require(case)
    rows = gpu.lines(case)
    compare(case, rows, gpu.some_of(rows, case.size(QUERIES)), k=10)


def all_neighbours(case: Case) -> None:
    gpu.require(case)
    rows = gpu.lines(case)
    reference = Reference(rows, None, 10)
    case.time("ferrule", partial(ferrule.knn, rows, k=10, device=gpu.device()), is_exact(reference))

    def recall(found) -> str:
        own = found == gpu.torch.arange(len(found), device=found.device)[:, None]
        return reference.recall(found.gather(1, own.int().argsort(dim=1, stable=True)[:, :10]))

    build = partial(cuvs_peer.all_neighbours, rows, 11)
    case.time("cuVS all-neighbours", build, recall, role="peer", warm_up=False, runs=1)


def gaussian(
    case: Case, width: int, k: int, queries: int = QUERIES, indexed: bool = False, count: int = ROWS
) -> None:
    gpu.require(case)
    rows = gpu.gaussian(case.size(count), width)
    compare(case, rows, gpu.gaussian(case.size(queries), width), k, indexed)


CASES = {
    "knn/lines": real,
    "knn/768-k10": partial(gaussian, width=768, k=10),
    "knn/768-k100": partial(gaussian, width=768, k=100),
    "knn/128-k10": partial(gaussian, width=128, k=10),
    "knn/128-k100": partial(gaussian, width=128, k=100),
    "knn/index-64-queries": partial(gaussian, width=768, k=10, queries=64, indexed=True),
    "knn/index-1-query": partial(gaussian, width=768, k=10, queries=1, indexed=True),
    "knn/10k-rows-1-query": partial(gaussian, width=384, k=10, queries=1, count=10_000),
    "knn/all-neighbours": all_neighbours,
}

if __name__ == "__main__":
    main(CASES)
