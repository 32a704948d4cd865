"""K-means from one start: on the card beside cuVS and FlashLib, and on two CPU cores."""

from functools import partial

import numpy as np

import ferrule
from benchmarks import cuvs_peer, gpu
from benchmarks.cpu import on_two_cores
from benchmarks.harness import Case, WrongAnswer, main, repeat

ROWS = 1_000_000
ITERATIONS = 20
CPU_ITERATIONS = 10
CHECKED_ROWS = 20_000


def inertia_of(rows, centroids, labels) -> float:
    parts = zip(rows.split(65536), labels.long().split(65536), strict=True)
    return sum(float((part.double() - centroids[own]).square().sum()) for part, own in parts)


def check_exact(rows, result) -> str:
    """Sampled labels name a nearest centroid in float64, and inertia is that of all labels."""
    centroids, labels = (
        gpu.torch.as_tensor(gpu.to_host(part), device=rows.device)
        for part in (result.centroids, result.labels)
    )
    step = max(1, len(rows) // CHECKED_ROWS)
    sample, chosen = rows[::step].double(), labels[::step].long()
    nearest = gpu.torch.cdist(sample, centroids).argmin(dim=1)
    ours, best = ((sample - centroids[own]).square().sum(dim=1) for own in (chosen, nearest))
    if wrong := int((ours > best * (1 + 1e-12)).sum()):
        raise WrongAnswer(f"{wrong} of {len(sample)} labels are not the nearest centroid")
    inertia = inertia_of(rows, centroids, labels)
    if abs(result.inertia - inertia) > 1e-9 * inertia:
        raise WrongAnswer(f"inertia is {result.inertia}, but the labels give {inertia}")
    return f"exact, {result.iterations} iterations, inertia {inertia:.6g}"


def describe(rows, found) -> str:
    labels, centroids, iterations = found
    inertia = inertia_of(rows, centroids.double(), labels)
    return f"{iterations} iterations, inertia {inertia:.6g}"


def time_flashlib(case: Case, rows, copy, start) -> None:
    def cluster():
        from flashlib import flash_kmeans

        own_start = start.to(copy.dtype, copy=True)  # it is overwritten
        return flash_kmeans(copy, len(start), max_iters=ITERATIONS, init_centroids=own_start)

    label = f"FlashLib {str(copy.dtype).removeprefix('torch.')}"
    case.time(label, gpu.finished(cluster), partial(describe, rows), role="peer")


def compare(case: Case, rows, clusters: int) -> None:
    start = gpu.some_of(rows, case.size(clusters))

    def time(label: str, role="ours", **options) -> None:
        call = partial(ferrule.kmeans, rows, len(start), device=gpu.device(), **options)
        call = gpu.on_stream(call) if role == "also" else call
        case.time(label, call, partial(check_exact, rows), role=role)

    time("ferrule", init=start, iterations=ITERATIONS, tolerance=0)
    time("ferrule, on the card", "also", init=start, iterations=ITERATIONS, tolerance=0)
    time("ferrule, the default start alone", "variant", iterations=0)
    time("ferrule, all defaults", "variant")
    if case.wants("peer"):
        for copy in (rows, rows.half()):
            time_flashlib(case, rows, copy, start)
        cluster = partial(cuvs_peer.kmeans, rows, start, ITERATIONS)
        case.time("cuVS float32", cluster, partial(describe, rows), role="peer", runs=1)


def real(case: Case) -> None:
    gpu.require(case)
    compare(case, gpu.lines(case), 4096)


def synthetic(case: Case, width: int, clusters: int) -> None:
    gpu.require(case)
    compare(case, gpu.gaussian(case.size(ROWS), width), clusters)


def with_ferrule(rows, start):
    options = {"iterations": CPU_ITERATIONS, "tolerance": 0, "device": "cpu"}
    return ferrule.kmeans(rows, len(start), init=start, **options).labels


def with_scikit_learn(rows, start):
    from sklearn.cluster import KMeans

    return KMeans(len(start), init=start, max_iter=CPU_ITERATIONS, tol=0).fit(rows).labels_


def cpu_data(count: int, clusters: int):
    rows = np.random.default_rng(0).standard_normal((count, 128), np.float32)
    return rows, rows[:clusters]


def measure_here(cluster, sizes):
    rows, start = cpu_data(*sizes)
    cluster(rows[: 2 * len(start)], start)
    return repeat(partial(cluster, rows, start), runs=3)


def float64_lloyd(rows, start):
    rows, centroids = rows.astype(np.float64), start.astype(np.float64)
    for _ in range(CPU_ITERATIONS + 1):
        halves = (centroids**2).sum(axis=1) / 2
        parts = np.array_split(rows, 50)
        labels = np.concatenate([(halves - part @ centroids.T).argmin(axis=1) for part in parts])
        centroids = np.stack([rows[labels == own].mean(axis=0) for own in range(len(start))])
    return labels


def on_cpu(case: Case) -> None:
    sizes = case.size(200_000), 16 if case.options.smoke else 256
    expected = float64_lloyd(*cpu_data(*sizes))

    def share(labels) -> str:
        return f"{np.mean(labels == expected):.2%} of labels as in float64"

    def exact(labels) -> str:
        if not np.array_equal(labels, expected):
            raise WrongAnswer(share(labels))
        return "exact"

    measure = partial(on_two_cores, measure_here)
    case.record("ferrule", lambda: measure(with_ferrule, sizes), exact)
    case.record("scikit-learn", lambda: measure(with_scikit_learn, sizes), share, role="peer")


CASES = {
    "kmeans/lines": real,
    "kmeans/768": partial(synthetic, width=768, clusters=4096),
    "kmeans/128": partial(synthetic, width=128, clusters=1024),
    "cpu/kmeans": on_cpu,
}

if __name__ == "__main__":
    main(CASES)
