"""The commands that change a saved index."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ferrule.cli.commands.index import IndexPath, in_turn
from ferrule.cli.options import Data, QueryColumn, option
from ferrule.cli.terminal import counted
from ferrule.errors import InputError

if TYPE_CHECKING:
    from ferrule.cli.job import Job


@contextlib.contextmanager
def _opened(job: "Job", path: str) -> Iterator[Any]:
    """The index as the last command left it. No other changes its file until the block ends."""
    from ferrule.algorithms.index.load import load
    from ferrule.tables.stores import locate
    from ferrule.tables.writers.target import open_target

    file = locate(path, "change")
    if file.is_local:
        open_target(file, ()).discard()  # a bad path shows before the work begins
    with in_turn(job, file), load(path, **job.computing) as index:
        yield index


def add(
    job: "Job",
    path: IndexPath,
    data: Data,
    replace: Annotated[
        bool, typer.Option("--replace", help="First remove the rows that have the same ids.")
    ] = False,
) -> None:
    """Add rows to a saved index, with their ids and kept columns."""
    spec = job.spec(data, job.options.column, job.options.id, job.options.keep)
    with _opened(job, path) as index:
        before = len(index)
        if rows := index.add(spec, replace=replace, progress=job.computing["progress"]):
            index.save(path)
    outcome = f"added {counted(len(rows), 'row')}" + f" from number {rows.start:,} on" * bool(rows)
    outcome += f", replacing {before + len(rows) - len(index):,}" * replace
    job.summarize(f"{counted(len(index), 'row')} now", outcome, path if rows else None)


def remove(
    job: "Job",
    path: IndexPath,
    ids: Annotated[
        str | None,
        option(
            "--ids", value="FILE", help="A table with the id column, or .txt with an id a line."
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        option("--where", value="TEST", help="Remove the rows that pass. Repeated, all must hold."),
    ] = None,
) -> None:
    """Remove rows from a saved index. The others keep their numbers."""
    from ferrule.cli.id_lists import read_ids
    from ferrule.core.filter_text import parse_filter

    if (ids is None) == (not where):
        raise InputError("Say which rows to remove, with either --ids or --where.")
    with _opened(job, path) as index:
        if ids is None:
            chosen = {"where": parse_filter(where or ())}
        else:
            name = job.options.id or index._open("remove").catalog.id_name or "id"
            chosen = {"ids": read_ids(job.spec(ids, None, None), name)}
        if count := index.remove(**chosen, progress=job.computing["progress"]):
            index.save(path)
    outcome = f"removed {counted(count, 'row')}"
    job.summarize(f"{counted(len(index), 'row')} now", outcome, path if count else None)


def calibrate(
    job: "Job",
    path: IndexPath,
    queries: Annotated[
        str, option("--queries", value="FILE", help="Some hundreds of typical queries.")
    ],
    k: Annotated[int, option("-k", value="COUNT", help="Neighbours for each query.")] = 10,
    recall: Annotated[
        float, option("--recall", value="SHARE", help="Of true neighbours to find.")
    ] = 0.95,
    query_column: QueryColumn = None,
) -> None:
    """Tune --recall on real queries, and save that with the index."""
    from ferrule.cli.job import describe

    with _opened(job, path) as index:
        job.expect(index.metric)
        asked = job.open_queries(queries, query_column)
        tuning = index.calibrate(asked, k, recall=recall, progress=job.computing["progress"])
        index.save(path)
    work = f"{counted(len(index), 'row')}, {describe(asked, 'query', 'queries')}"
    job.summarize(work, str(tuning), path)
