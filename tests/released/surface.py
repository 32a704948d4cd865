"""Reads the public surface as a user meets it: objects, signatures, help pages and columns."""

import contextlib
import inspect
import io
import re
import runpy
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ferrule

ESTIMATORS = "NearestNeighbors", "KNeighborsTransformer", "KMeans", "PCA"


@contextlib.contextmanager
def public_objects():
    """Every public module, and an object of every class that a user can get hold of."""
    rows = np.random.default_rng(0).random((50, 4))
    with contextlib.ExitStack() as stack:
        device = stack.enter_context(ferrule.Device("cpu"))
        stream, hits = device.stream(), ferrule.knn(rows, device=device)
        with stream.external() as scope:
            pass
        with ferrule.testing.Latch(stream) as latch:
            pass
        found = {
            "ferrule": ferrule,
            "ferrule.dask": ferrule.dask,
            "ferrule.sklearn": ferrule.sklearn,
            "ferrule.testing": ferrule.testing,
            "Vectors": ferrule.vectors(rows),
            "Neighbors": hits,
            "Tuning": hits.tuning,
            "Matches": ferrule.within(rows, radius=0.1, device=device),
            "Duplicates": ferrule.duplicates(rows, device=device),
            "TopK": ferrule.top_k(rows, 1, device=device),
            "KMeans": ferrule.kmeans(rows, 2, device=device),
            "PCA": ferrule.pca(rows, 2, device=device),
            "CompileError": ferrule.CompileError("no"),
            "Device": device,
            "Limits": device.limits,
            "Pool": device.pool,
            "Stream": stream,
            "Array": stream.upload(rows),
            "Event": stream.record(),
            "Binding": stream.bind(lambda stream: None),
            "Allocator": stack.enter_context(stream.allocator()),
            "Budget": ferrule.Budget(1),
            "Kernel": ferrule.Kernel(None, "nothing", signature="int", cpu=print),
            "ExternalScope": scope,
            "Simulator": ferrule.testing.Simulator(),
            "Latch": latch,
        }
        for name in "ExactIndex", "IVFIndex", "GraphIndex":
            found[name] = stack.enter_context(getattr(ferrule, name).build(rows, device=device))
        for name in ESTIMATORS:
            found[f"sklearn.{name}"] = getattr(ferrule.sklearn, name)(device="cpu").fit(rows)
        yield found


def parameters(function):
    """Each parameter as `KIND name` or `KIND name=default`."""
    return [
        f"{one.kind.name} {one.name}" + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
    ]


def run(*arguments):
    """What `python -m ferrule ARGUMENTS` prints. It must succeed."""
    with (
        mock.patch("sys.argv", ["ferrule", *arguments]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("ferrule", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, arguments
    return printed.getvalue()


def flags(command):
    """Every spelling of every option on a command's help page, and how it is used."""
    section = run(*command.split()[1:], "--help").split("\nOptions:\n")[1].split("\n\n")[0]
    found = {}
    for entry in re.split(r"^  (?=-)", section, flags=re.MULTILINE)[1:]:
        words = re.split(r"  |\n", entry)[0].replace(",", " ").split()
        names = [word for word in words if word.startswith("-")]
        notes = "".join(entry.split())  # lines may break anywhere
        default = re.search(r"\[default:([^;\]]*)", notes)
        for name in names:
            found[name] = {
                "takes_value": not words[-1].startswith("-"),
                "default": default and default[1],
                "required": "required]" in notes,
            }
    return found


def table_of(rows):
    return pa.table(
        {
            "name": [f"row é{number}" for number in range(len(rows))],
            "year": np.arange(len(rows)) + 1900,
            "vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]),
        }
    )


def with_ids(rows):
    return ferrule.vectors(table_of(rows), column="vector", id="name")


def results(data, queries):
    """One result of each kind that is a table."""
    cpu = {"device": "cpu"}
    found = {
        "knn": ferrule.knn(data, k=3, **cpu),
        "knn-sqeuclidean": ferrule.knn(data, queries, k=3, metric="sqeuclidean", **cpu),
        "knn-ip": ferrule.knn(data, queries, k=3, metric="ip", **cpu),
        "within": ferrule.within(data, radius=0.2, metric="cosine", **cpu),
        "within-ip": ferrule.within(data, queries, radius=5, metric="ip", **cpu),
        "duplicates": ferrule.duplicates(data, **cpu),
        "top_k": ferrule.top_k(data, 2, **cpu),
        "kmeans": ferrule.kmeans(data, 4, **cpu),
        "kmeans-cosine": ferrule.kmeans(data, 4, metric="cosine", **cpu),
    }
    for name in "ExactIndex", "IVFIndex", "GraphIndex":
        with getattr(ferrule, name).build(data, **cpu) as index:
            found[name] = index.search(queries, 3)
    return found


def columns(table):
    return [f"{field.name}: {field.type}" for field in table.schema]


def result_columns(rows):
    return {
        name + suffix: columns(result.to_arrow())
        for suffix, source in (("", np.asarray), ("-ids", with_ids))
        for name, result in results(source(rows), source(rows[:5])).items()
    }


def command_columns(line, rows):
    """Run a command line in the current folder, and give the columns of its out.parquet."""
    pq.write_table(table_of(rows), "data.parquet")
    for command in line.split(" && "):
        run(*command.split(), "--device", "cpu", "--quiet")
    return columns(pq.read_table("out.parquet"))
