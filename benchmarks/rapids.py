"""Exact kNN on a cuDF frame, beside ferrule on the same rows as a CuPy matrix."""

import importlib.util
from functools import partial

import numpy as np

import ferrule
from benchmarks.harness import Case, Skipped, main
from benchmarks.reference import Reference

ROWS, WIDTH, QUERIES, K = 1_000_000, 384, 10_000, 10


def compare(case: Case) -> None:
    if not importlib.util.find_spec("cudf"):
        raise Skipped("needs cuDF")
    np.row_stack = np.vstack  # Older releases of numba-cuda, which cuDF imports, need the name.
    import cudf
    import cupy
    import pylibcudf

    random = cupy.random.default_rng(0)
    rows = random.standard_normal((case.size(ROWS), WIDTH), np.float32)
    queries = random.standard_normal((case.size(QUERIES), WIDTH), np.float32)
    reference = Reference(rows.get(), queries.get(), K, sample=2)
    lists = cudf.Series.from_pylibcudf(pylibcudf.Column.from_array(rows))
    frame = cudf.DataFrame({"id": cupy.arange(len(rows)), "embedding": lists})
    wide = cudf.DataFrame({f"x{i}": rows[:, i].copy() for i in range(WIDTH)})
    sources = {
        "CuPy matrix": (rows, "yardstick"),
        "cuDF list column": (ferrule.vectors(frame, column="embedding"), "ours"),
        "cuDF list column and ids": (ferrule.vectors(frame, id="id"), "variant"),
        f"cuDF, {WIDTH} columns": (ferrule.vectors(wide, column=list(wide.columns)), "variant"),
    }
    times = {
        label: case.time(
            label,
            partial(ferrule.knn, source, queries, k=K),
            lambda found: reference.exact(found.indices, found.distances),
            role=role,
        )
        for label, (source, role) in sources.items()
    }
    matrix = times.pop("CuPy matrix")
    for label, seconds in times.items():
        if matrix and seconds:
            case.note(f"{label}: {seconds / matrix:.2f} times the matrix's time")


CASES = {"rapids/cudf": compare}

if __name__ == "__main__":
    main(CASES)
