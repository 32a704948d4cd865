"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any

import typer


def option(*names: str, value: str, help: str) -> Any:
    return typer.Option(*names, metavar=value, help=help)


Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="Files, folders or globs that hold vectors.")
]
Output = Annotated[
    str | None,
    option(
        "-o",
        "--output",
        value="FILE",
        help="The extension picks the format. Without it, a terminal gets a short table and a "
        "pipe gets CSV.",
    ),
]
Metric = Annotated[
    str,
    option(
        "--metric",
        value="NAME",
        help="euclidean, sqeuclidean, cosine, inner_product, or hamming for packed bits.",
    ),
]
Queries = Annotated[
    str | None,
    option("--queries", value="FILE", help="Without it, every row of DATA is a query."),
]
QueryColumn = Annotated[
    list[str] | None,
    option("--query-column", value="NAME", help="The queries' --column, if it differs."),
]
QueryId = Annotated[
    str | None, option("--query-id", value="NAME", help="The queries' --id, if it differs.")
]
Where = Annotated[
    list[str] | None,
    option(
        "--where",
        value="TEST",
        help="Search only rows that pass, such as 'year>=2020', 'lang in de,fr' or "
        "'doc != query.doc'. Repeatable.",
    ),
]
Exclude = Annotated[
    str | None,
    option(
        "--exclude",
        value="FILE",
        help="Pairs never to return: query and neighbor, or query_id and neighbor_id.",
    ),
]


@dataclass(frozen=True)
class Shared:
    """The options of every command that computes."""

    column: Annotated[
        list[str] | None,
        option(
            "--column",
            value="NAME",
            help="The column of vectors, or numeric columns: repeated, as 'x,y,z' or as 'x*'.",
        ),
    ] = None
    id: Annotated[
        str | None, option("--id", value="NAME", help="The column that identifies a row.")
    ] = None
    keep: Annotated[
        list[str] | None,
        option("--keep", value="NAME", help="Carry this column into the output. Repeatable."),
    ] = None
    dims: Annotated[
        int | None, option("--dims", value="COUNT", help="Use only each vector's first values.")
    ] = None
    decode: Annotated[
        str | None,
        option("--decode", value="TYPE", help="Cells are bytes or base64 of, say, float32."),
    ] = None
    encoding: Annotated[
        str | None, option("--encoding", value="NAME", help="Of text files, such as cp1251.")
    ] = None
    separator: Annotated[
        str | None, option("--separator", value="MARK", help="Of text files, such as ';' or tab.")
    ] = None
    skip_invalid: Annotated[
        bool,
        typer.Option("--skip-invalid", help="Leave out null, non-finite and wrong-length rows."),
    ] = False
    device: Annotated[
        str, option("--device", value="DEVICE", help="auto, cpu, cuda, or a card such as cuda:1.")
    ] = "auto"
    memory: Annotated[
        str | None,
        option("--memory", value="SIZE", help="The most working memory to hold, such as 4GiB."),
    ] = None
    cluster: Annotated[
        str | None,
        option(
            "--cluster",
            value="ADDRESS",
            help="Run on this Dask scheduler's workers; --device and --memory apply to each.",
        ),
    ] = None
    raw: Annotated[
        bool,
        typer.Option(
            "--raw", help="In CSV and TSV, leave text that looks like a formula as it is."
        ),
    ] = False
    quiet: Annotated[
        bool, typer.Option("-q", "--quiet", help="Show no progress and no summary.")
    ] = False


def with_job(
    command: Callable[..., None], *, on_cluster: bool = False, without: Collection[str] = ()
) -> Callable[..., None]:
    """Give a command the shared options, and an open `Job` made of them as its first argument.

    `without` names those that would have no effect, so that they are refused.
    """
    offered = dict(inspect.signature(Shared).parameters)
    for name in without if on_cluster else (*without, "cluster"):
        del offered[name]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from ferrule.cli.job import open_job

        shared = Shared(**{name: arguments.pop(name) for name in offered})
        with open_job(shared) as job:
            command(job, **arguments)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *offered.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
