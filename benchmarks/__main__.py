"""Every suite, in one run."""

from benchmarks import (
    cliffs,
    cpu,
    cpu_indexes,
    duplicates,
    files,
    filters,
    hamming,
    index_changes,
    indexes,
    kmeans,
    knn,
    loading,
    pca,
    rapids,
    runtime,
    scale,
    stores,
    top_k,
    workers,
)
from benchmarks.harness import main

if __name__ == "__main__":
    main(
        knn.CASES,
        filters.CASES,
        hamming.CASES,
        duplicates.CASES,
        kmeans.CASES,
        pca.CASES,
        top_k.CASES,
        indexes.CASES,
        index_changes.CASES,
        cliffs.CASES,
        scale.CASES,
        files.CASES,
        loading.CASES,
        stores.CASES,
        runtime.CASES,
        cpu.CASES,
        cpu_indexes.CASES,
        workers.CASES,
        rapids.CASES,  # Last, because importing cuDF replaces CuPy's allocator.
    )
