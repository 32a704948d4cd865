import contextlib
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ferrule.cli.options import Data, Exclude, Metric, Output, QueryColumn, QueryId, Where, option
from ferrule.cli.terminal import counted, say
from ferrule.errors import InputError

if TYPE_CHECKING:
    from ferrule.cli.job import Job
    from ferrule.tables import Location


class Kind(StrEnum):
    exact = "exact"
    ivf = "ivf"
    graph = "graph"


_SETTINGS = {
    "exact": (),
    "ivf": ("lists", "code_bytes", "seed", "probes", "recall"),
    "graph": ("degree", "seed", "beam", "recall"),
}

IndexPath = Annotated[str, typer.Argument(metavar="INDEX", help="A file from `index build`.")]


def _given(kind: str, **settings: Any) -> dict[str, Any]:
    """The settings that were given, all of which must suit this kind of index."""
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given:
        if name not in _SETTINGS[kind]:
            kinds = " and ".join(other for other, names in _SETTINGS.items() if name in names)
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{flag} is for {kinds} indexes, but this one is {kind}. Leave it out."
            )
    return given


def in_turn(job: "Job", file: "Location") -> contextlib.AbstractContextManager[None]:
    from ferrule.algorithms.index.storage.locking import exclusively

    notice = f"note: waiting for another command to finish changing {file.name}"
    return exclusively(file, lambda: None if job.options.quiet else say(notice))


def build(
    job: "Job",
    data: Data,
    output: Annotated[str, option("-o", "--output", value="INDEX", help="The file to write.")],
    kind: Annotated[
        Kind,
        typer.Option(
            "--kind", help="exact misses nothing; ivf builds quickly; graph suits single queries."
        ),
    ] = Kind.ivf,
    metric: Metric = "euclidean",
    lists: Annotated[
        int | None, option("--lists", value="COUNT", help="ivf: the number of lists.")
    ] = None,
    code_bytes: Annotated[
        int | None,
        option(
            "--code-bytes", value="SIZE", help="ivf: hold only this much of a row on the device."
        ),
    ] = None,
    degree: Annotated[
        int | None, option("--degree", value="COUNT", help="graph: the edges of each row.")
    ] = None,
    seed: Annotated[int | None, option("--seed", value="NUMBER", help="The default is 0.")] = None,
) -> None:
    """Build an index of the rows, and save it with their ids and kept columns."""
    from ferrule.algorithms.index.load import KINDS
    from ferrule.cli.job import describe
    from ferrule.runtime import format_bytes
    from ferrule.tables.files.detect import EXTENSIONS, extension
    from ferrule.tables.stores import locate
    from ferrule.tables.writers.target import open_target

    settings = _given(kind, lists=lists, code_bytes=code_bytes, degree=degree, seed=seed)
    job.expect(metric, bits=kind is Kind.exact)
    source, path = job.open(data), locate(output, "write")
    source.keep = tuple(dict.fromkeys(job.options.keep or ()))
    job.claim(output)
    open_target(path, job.inputs).discard()  # a bad path shows before the work begins
    if extension(path) in EXTENSIONS:
        raise InputError(
            f"Cannot write {path.name}: an index has a format of its own, which is not "
            f"{extension(path)}. Give it another extension, such as .ferrule."
        )
    with (
        KINDS[kind].build(source, metric=metric, **settings, **job.computing) as index,
        in_turn(job, path) if path.is_local else contextlib.nullcontext(),
    ):
        index.save(output)
    outcome = f"{kind} index of {format_bytes(path.size)}"
    job.summarize(f"{describe(source)}, {index.metric}", outcome, output)


def search(
    job: "Job",
    path: IndexPath,
    queries: Annotated[str, option("--queries", value="FILE", help="The vectors to search for.")],
    k: Annotated[int, option("-k", value="COUNT", help="Neighbours for each query.")] = 10,
    recall: Annotated[
        float | None,
        option("--recall", value="SHARE", help="Of true neighbours to find. The default is 0.95."),
    ] = None,
    probes: Annotated[
        int | None,
        option("--probes", value="COUNT", help="ivf: lists to visit, in place of --recall."),
    ] = None,
    beam: Annotated[
        int | None,
        option("--beam", value="SIZE", help="graph: rows to keep, in place of --recall."),
    ] = None,
    where: Where = None,
    exclude: Exclude = None,
    output: Output = None,
    query_column: QueryColumn = None,
    query_id: QueryId = None,
) -> None:
    """Find each query's k nearest rows in a saved index."""
    from ferrule.algorithms.index.load import KINDS, load
    from ferrule.cli.job import describe
    from ferrule.cli.keep import Kept
    from ferrule.cli.pairs import open_exclusions
    from ferrule.core.exclusions import Blockwise
    from ferrule.core.output import block_by_block, write_results
    from ferrule.tables.notices import warn

    index = job.resources.enter_context(load(path, **job.computing))
    job.expect(index.metric)
    asked = job.open_queries(queries, query_column, query_id)
    if job.options.id and asked.id_name is None and asked.columns_used:
        warn(f"--id is ignored: {asked.name} has no column {job.options.id!r}", UserWarning)
    kept = Kept(job.options.keep, output, query=asked)
    job.inputs.append(path)
    excluded = None if exclude is None else Blockwise(open_exclusions(job, exclude), asked)
    with job.output(output, queries=asked.count_rows()) as writer:
        kind = next(name for name, known in KINDS.items() if isinstance(index, known))
        settings = _given(kind, recall=recall, probes=probes, beam=beam)
        k, tunings = min(k, max(len(index), 1)), []

        def answer(block: Any) -> Any:
            if excluded is not None:
                excluded.first = block.first_row
            filters = {"where": where or None, "exclude": excluded}
            result = index.search(
                block, k, **settings, **filters, progress=job.computing["progress"]
            )
            tunings.append(str(result.tuning))
            return result

        found = write_results(block_by_block(answer, asked, k), writer, kept)
    work = f"{counted(len(index), 'row')}, {describe(asked, 'query', 'queries')}, {index.metric}"
    job.summarize(work, f"{counted(found, 'neighbour')} by {tunings[-1]}", output)


def info(path: IndexPath) -> None:
    """Verify a saved index's checksums, and describe it."""
    import numpy as np

    from ferrule.algorithms.index.storage.contents import Contents
    from ferrule.runtime import format_bytes
    from ferrule.tables.wording import printable

    contents = Contents(path)
    rows, catalog = contents.host_rows, contents.catalog
    present = np.ones(catalog.count, bool) if contents.removed is None else ~contents.removed
    counts = {
        "skipped": 0 if contents.skipped is None else np.count_nonzero(contents.skipped & present),
        "removed": catalog.given - np.count_nonzero(present),
    }
    others = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    facts: dict[str, object] = {
        "Kind": contents.kind,
        "Metric": rows.metric.label,
        "Rows": f"{np.count_nonzero(present):,}" + f" ({others})" * bool(others),
        "Width": f"{rows.width} x {rows.values.dtype}",
        "Ids": "none" if catalog.ids is None else catalog.ids.type,
    }
    if catalog.kept:
        facts["Kept"] = ", ".join(f"{name} ({one.type})" for name, one in catalog.kept.items())
    if "centroids" in contents.sections:
        facts["Lists"] = f"{len(contents.sections['centroids']):,}"
    for name in ("code_bytes", "degree"):
        if value := contents.table["settings"].get(name):
            facts[name.replace("_", " ").capitalize()] = value
    tunings = contents.tunings(None).watches.items()
    if tuned := [f"k={k}, recall={recall}: {watch.current}" for (recall, k, _), watch in tunings]:
        facts["Calibrated"] = "; ".join(tuned)
    facts["File"] = f"{format_bytes(contents.size)}, format {contents.version}, checksums hold"
    for label, fact in facts.items():
        print(f"{label:<12}{printable(str(fact))}")
