"""The record of how `fixtures/` was written, once, by release 0.1.0 (commit 20fc4e4).

    PYTHONPATH=RELEASE/src python -m tests.released.make_fixtures

The fixtures stand for what users wrote and stored with that release, so they are never written
again. If a test of them fails, the code is wrong.
"""

import contextlib
import inspect
import json
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import ferrule
from tests.released import surface
from tests.released.answers import FIXTURES, answers, plain

PROTOCOLS = """
    __len__ __enter__ __exit__ __await__ __getitem__ __array__ __dlpack__ __dlpack_device__
    __arrow_c_stream__ __arrow_c_array__ __arrow_c_device_array__ __cuda_stream__ __version__
""".split()  # noqa: SIM905
COMMANDS = "", "knn", "within", "dedup", "kmeans", "pca", "doctor", "index"
INDEXES = {
    "exact-sqeuclidean": (ferrule.ExactIndex, {}, {}),
    "exact-cosine": (ferrule.ExactIndex, {}, {}),
    "ivf-euclidean": (ferrule.IVFIndex, {"lists": 6}, {"probes": 6}),
    "ivf-inner_product": (ferrule.IVFIndex, {"lists": 6}, {"probes": 6}),
    "quantized-cosine": (ferrule.IVFIndex, {"lists": 6, "code_bytes": 4}, {"probes": 6}),
    "quantized-euclidean": (ferrule.IVFIndex, {"lists": 6, "code_bytes": 4}, {"probes": 6}),
    "graph-euclidean": (ferrule.GraphIndex, {"degree": 16}, {"beam": 128}),
    "graph-cosine": (ferrule.GraphIndex, {"degree": 16}, {"beam": 128}),
    "graph-inner_product": (ferrule.GraphIndex, {"degree": 16}, {"beam": 128}),
}


def write(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (FIXTURES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def names():
    page = (Path(ferrule.__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    found = {}
    with surface.public_objects() as owners:
        for title, owner in owners.items():
            members = [name for name in dir(owner) if name[0] != "_" or name in PROTOCOLS]
            if inspect.ismodule(owner):
                members = [*owner.__all__, *set(members) & {"__version__"}]
            elif title.startswith("sklearn."):  # without what scikit-learn's bases add
                ours = [kind for kind in type(owner).mro() if kind.__module__.startswith("ferrule")]
                members = [n for n in members if any(n in vars(one) for one in [owner, *ours])]
            elif title in ("Simulator", "Tuning", "CompileError"):
                section = page.split("## Testing")[1] if title == "Simulator" else page
                members = [n for n in members if re.search(rf"`{n}[`(]", section)]
                members = [n for n in members if n not in dir(tuple)]
            for name in members:
                value, about = getattr(owner, name), {}
                if inspect.isclass(value) and issubclass(value, Exception):
                    about["bases"] = [base.__name__ for base in value.mro()[1:-1]]
                elif name[0] != "_" and (
                    inspect.isroutine(value) or f"`{name}(" in page or title == "ferrule.sklearn"
                ):
                    about |= {"parameters": surface.parameters(value)} if callable(value) else {}
                found[f"{title}:{name}"] = about
    return found


def command_lines():
    search = "index build data.parquet {} -o i.ferrule && index search i.ferrule --queries"
    for extra in "", " --id name", " --id name --keep year":
        for command in "knn", "knn --metric ip", "within --radius 1", "dedup", "kmeans -k 3", "pca":
            yield f"{command} data.parquet{extra} -o out.parquet"
        for kind in "exact", "ivf", "graph --metric ip":
            built = search.format(f"--kind {kind}" + (extra and " --id name"))
            yield f"{built} data.parquet{extra} -o out.parquet"
    yield "kmeans -k 3 data.parquet --centroids out.parquet -o labels.parquet"
    yield "dedup data.parquet --clean out.parquet -o groups.parquet"


def objects(rows, queries):
    few, cpu = rows[:40], {"device": "cpu"}
    found = surface.results(few, queries)
    named = surface.results(surface.with_ids(few), surface.with_ids(queries))
    found |= {f"{name}-ids": result for name, result in named.items()}
    found["knn-padded"] = ferrule.knn(few, queries, k=3, where=np.arange(40) < 2, **cpu)
    found["pca"] = ferrule.pca(few, 3, **cpu)
    wide = pa.table({f"x{place}": column for place, column in enumerate(few.T)})
    found["pca-columns"] = ferrule.pca(wide, 3, **cpu)
    found["kmeans-columns"] = ferrule.kmeans(wide, 3, **cpu)
    with ferrule.IVFIndex.build(surface.with_ids(rows), lists=6, **cpu) as index:
        found["probes"] = index.search(queries, 3, probes=2)
        found["recall"] = index.search(queries, 3, recall=0.8)
    with ferrule.GraphIndex.build(rows, **cpu) as index:
        found["beam"] = index.search(queries, 3, beam=32)
    found["tuning"] = found["probes"].tuning
    found["vectors"] = ferrule.vectors(few)
    found["vectors-ids"] = ferrule.vectors("a.parquet", column="vector", id="name", invalid="skip")
    pq.write_table(surface.table_of(few), "few.parquet", row_group_size=10)
    with Client(processes=False, n_workers=2, dashboard_address=None) as client:
        data = ferrule.vectors(str(Path("few.parquet").absolute()), column="vector", id="name")
        found["dask-knn"] = ferrule.dask.knn(client, data, queries, k=3, **cpu)
        found["dask-duplicates"] = ferrule.dask.duplicates(client, data, **cpu)
        found["dask-kmeans"] = ferrule.dask.kmeans(client, data, 3, **cpu)
        found["dask-pca"] = ferrule.dask.pca(client, data, 3, **cpu)
    for name, options in {
        "NearestNeighbors": {"n_neighbors": 3, "radius": 3.0},
        "KNeighborsTransformer": {"n_neighbors": 3, "metric": "cosine"},
        "KMeans": {"n_clusters": 4, "random_state": 0},
        "PCA": {"n_components": 3, "whiten": True},
    }.items():
        found[f"sklearn-{name}"] = getattr(ferrule.sklearn, name)(**options).fit(few)
    for name in ferrule.__all__:
        if name.endswith(("Error", "Warning")):
            found[name] = getattr(ferrule, name)("what went wrong")
    found["CompileError"].stage, found["CompileError"].log = "load", "line 1"
    found["kernel"] = ferrule.Kernel("__global__ void f(float*) {}", "f", signature="float*")
    with ferrule.Device("cpu") as device:
        found["limits"] = device.limits
    return found


def main():
    if FIXTURES.exists():
        sys.exit(f"{FIXTURES} exists, and is never written again.")
    FIXTURES.mkdir()
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 8)).astype(np.float32)
    rows[[7, 21, 399]], rows[30] = rows[3], rows[12]
    queries = np.vstack([rows[[3, 12]], random.normal(size=(4, 8))])
    np.save(FIXTURES / "rows.npy", rows)
    np.save(FIXTURES / "queries.npy", queries)

    searched = {}
    for name, (kind, building, searching) in INDEXES.items():
        metric = name.split("-")[1]
        with kind.build(surface.with_ids(rows), metric=metric, device="cpu", **building) as index:
            index.save(FIXTURES / f"{name}.ferrule")
            hits = plain(index.search(queries, 5, **searching).to_arrow())
        searched[name] = {"kind": kind.__name__, "search": searching, "hits": hits}
    write("indexes", searched)

    write("names", names())
    commands = [*COMMANDS, "index build", "index search", "index info"]
    pages = {command: surface.flags(f"ferrule {command}") for command in commands}
    write("flags", {f"ferrule {c}:{n}": use for c in pages for n, use in pages[c].items()})
    write("result_columns", surface.result_columns(rows[:40]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = command_lines()
        write("command_columns", {line: surface.command_columns(line, rows[:40]) for line in lines})
        stored = objects(rows, queries)
    for name, value in stored.items():
        (FIXTURES / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
    write("pickles", {name: answers(value, queries) for name, value in stored.items()})


if __name__ == "__main__":
    main()
