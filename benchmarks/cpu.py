"""Exact search on the CPU, beside faiss-cpu and scikit-learn, each in a process of its own."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Case, Skipped, WrongAnswer, environment, main, repeat
from benchmarks.make_lines import lines_path
from benchmarks.reference import Reference

ROUNDS = 2


class Work(NamedTuple):
    data: str = "gaussian"
    rows: int = 200_000
    width: int = 384
    queries: int = 2000
    k: int = 10
    cores: int | None = 2  # None is all
    indexed: bool = False
    avx2_only: bool = False


def gaussian(case: Case, count: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, width), np.float32)


def lines(case: Case, count: int, width: int) -> np.ndarray:
    """Real embeddings, in a random order."""
    batch = next(pq.ParquetFile(lines_path(case)).iter_batches(count, columns=["embedding"]))
    rows = batch[0].flatten().to_numpy().reshape(-1, width)
    return rows[np.resize(np.random.default_rng(0).permutation(len(rows)), count)]


def dominant_dimensions(case: Case, count: int, width: int) -> np.ndarray:
    return gaussian(case, count, width) * np.where(np.arange(width) < 4, 100, 1).astype(np.float32)


def tight_clusters(case: Case, count: int, width: int) -> np.ndarray:
    noise = gaussian(case, count, width)
    return 100 * noise[np.arange(count) % 16] + np.float32(0.01) * noise


DATA = {make.__name__: make for make in (gaussian, lines, dominant_dimensions, tight_clusters)}

# Each of these returns the search to time.


def with_ferrule(rows, work: Work):
    import ferrule

    if work.indexed:
        search = ferrule.ExactIndex.build(rows, device="cpu").search
    else:
        search = partial(ferrule.knn, rows, device="cpu")
    return lambda queries: ((found := search(queries, k=work.k)).indices, found.distances)


def with_faiss(rows, work: Work):
    import faiss

    if work.queries == 1:  # its threads only slow one query down
        faiss.omp_set_num_threads(1)
    if not work.indexed:
        return lambda queries: faiss.knn(queries, rows, work.k)[1]
    index = faiss.IndexFlatL2(work.width)
    index.add(rows)
    return lambda queries: index.search(queries, work.k)[1]


def with_scikit_learn(rows, work: Work):
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=work.k, algorithm="brute").fit(rows)
    return lambda queries: model.kneighbors(queries)[1]


def measure_here(prepare, work: Work, path: Path):
    queries, rows = np.split(np.load(path), [work.queries])
    search = prepare(rows, work)
    search(queries[:64])
    return repeat(partial(search, queries))


def int8_peak() -> float:
    """The most byte products that all threads make in a second, on registers alone."""
    from ferrule.ops.common.threads import for_each_block, thread_count
    from ferrule.ops.native import cpu_kernels

    multiply, blocks = cpu_kernels().multiply_bytes, [1 << 21] * 4 * thread_count()
    each = partial(for_each_block, lambda rounds: multiply(rounds, np.ones(1, np.int32)), blocks)
    return multiply(1, np.ones(1, np.int32)) * sum(blocks) / min(repeat(each)[0])


def on_cores(cores: int | None, function, *arguments, **variables: str):
    """Call `function` in a new process, which inherits the choice of cores as it starts."""
    allowed = os.sched_getaffinity(0)
    chosen = sorted(allowed)[:cores]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(chosen)))
    os.sched_setaffinity(0, chosen)
    try:
        with (
            environment(**threads, **variables),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            return process.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


on_two_cores = partial(on_cores, 2)


def processor_flags() -> list[str]:
    return Path("/proc/cpuinfo").read_text().split()


def openblas_core() -> dict[str, str]:
    """faiss's own OpenBLAS is four times slower on a processor that it does not recognise."""
    for flag, core in (("avx512vl", "SkylakeX"), ("avx2", "Haswell")):
        if flag in processor_flags():
            return {"OPENBLAS_CORETYPE": core}
    return {}


def settings_for(work: Work) -> dict[str, str]:
    """Every library gets the same. ferrule's search uses no BLAS."""
    if not work.avx2_only:
        return openblas_core()
    if "avx2" not in processor_flags():
        raise Skipped("this processor has no AVX2")
    faiss = dict.fromkeys(("FAISS_OPT_LEVEL", "FAISS_SIMD_LEVEL"), "AVX2")  # old and new builds
    return {"FERRULE_CPU": "avx2", **faiss, "OPENBLAS_CORETYPE": "Haswell"}


def take_turns(case: Case, work: Work, vectors: np.ndarray) -> dict[str, list]:
    """So that a slow minute of a shared machine falls on all libraries."""
    libraries = {
        "ferrule": with_ferrule,
        "faiss-cpu": with_faiss,
        "scikit-learn": with_scikit_learn,
    }
    wanted = [name for name in libraries if not any(word in name for word in case.options.without)]
    rounds = {name: [] for name in wanted if name == "ferrule" or case.wants("peer")}
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "vectors.npy"), vectors)
        for _ in range(1 if case.options.smoke else ROUNDS):
            for name, results in rounds.items():
                arguments = measure_here, libraries[name], work, path
                try:
                    results.append(on_cores(work.cores, *arguments, **settings_for(work)))
                except Exception as error:
                    results.append(error)
    return rounds


def gathered(results):
    for result in results:
        if isinstance(result, Exception):
            raise result
    return [time for times, _ in results for time in times], results[-1][1]


def compare(case: Case, work: Work) -> None:
    settings = settings_for(work)
    work = work._replace(rows=case.size(work.rows), queries=case.size(work.queries))
    vectors = DATA[work.data](case, work.queries + work.rows, work.width)
    queries, rows = np.split(vectors, [work.queries])
    reference, rounds = Reference(rows, queries, work.k, sample=8), take_turns(case, work, vectors)
    ours = partial(gathered, rounds.pop("ferrule"))
    seconds = case.record("ferrule", ours, lambda found: reference.exact(*found))
    for name, results in rounds.items():
        case.record(name, partial(gathered, results), reference.recall, role="peer")
    if seconds and work.queries > 1:
        rate = work.rows * work.width * work.queries / seconds
        peak = on_cores(work.cores, int8_peak, **settings)
        case.note(
            f"the whole call runs at {rate / peak:.0%} of the int8 peak, {peak / 1e12:.2f} T/s"
        )


def little_memory(case: Case, work: Work, from_file: bool) -> None:
    """Without queries, the rows are searched for their own neighbours."""
    import ferrule

    count = work.queries and case.size(work.queries)
    queries, rows = np.split(gaussian(case, count + case.size(work.rows), work.width), [count])
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "rows.parquet") if from_file else rows
        if from_file:
            column = pa.FixedSizeListArray.from_arrays(rows.ravel(), work.width)
            pq.write_table(pa.table({"vector": column}), source)
        search = partial(ferrule.knn, source, queries if count else None, k=work.k, device="cpu")
        expected = search().to_arrow()

        def same(found) -> str:
            if found.to_arrow() != expected:
                raise WrongAnswer("the limit changed the answer")
            return "the same bits"

        free = case.time("no limit", search)
        for memory in ("16MiB", "4MiB", "2MiB"):
            seconds = case.time(memory, partial(search, memory=memory), same, role="variant")
            if free and seconds:
                case.note(f"{memory} takes {seconds / free:.2f} times as long")


CASES = {
    f"cpu/{name}": partial(compare, work=work)
    for name, work in {
        "lines": Work("lines"),
        "lines-all-cores": Work("lines", cores=None),
        "lines-avx2": Work("lines", avx2_only=True),
        "knn": Work(),
        "width-32": Work(width=32),
        "width-128": Work(width=128),
        "width-1536": Work(rows=50_000, width=1536),
        "k-100": Work(k=100),
        "k-1000": Work(queries=500, k=1000),
        "dominant-dimensions": Work("dominant_dimensions"),
        "16-clusters": Work("tight_clusters"),
        "index-one-query": Work("lines", rows=50_000, queries=1, indexed=True),
        "100-rows": Work(rows=100, queries=1),
    }.items()
} | {
    f"cpu/memory-{name}{ending}": partial(little_memory, work=work, from_file=bool(ending))
    for name, work in {
        "self": Work(rows=20_000, width=64, queries=0),
        "queries": Work(rows=100_000),
        "few-rows": Work(rows=2000, queries=0, k=40),
        "k-100": Work(rows=50_000, width=768, queries=500, k=100),
    }.items()
    for ending in ("", "-parquet")
}

if __name__ == "__main__":
    main(CASES)
