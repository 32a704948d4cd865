"""Every pair within a radius."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, overload

from ferrule.algorithms.exact.join import open_loaders, search_call
from ferrule.algorithms.exact.knn import ids_of, selection
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.arguments import finite_number
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.output import OutputPath, search_to_file
from ferrule.core.progress import Progress
from ferrule.core.results import Matches
from ferrule.core.sizing import check_result_fits
from ferrule.errors import InputError
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.runtime import Stream

PAIR_BYTES = 24


def checked_radius(radius: Any, metric: Metric) -> float:
    value = finite_number(radius, "radius")
    if value < 0 and not metric.is_product:
        raise InputError(f"radius is {radius!r}, but no {metric.label} distance is below 0")
    return value


@overload
def within(data: Any, queries: Any = None, *, output: None = None, **how: Any) -> Matches: ...


@overload
def within(data: Any, queries: Any = None, *, output: OutputPath, **how: Any) -> Path | str: ...


def within(  # type: ignore[misc]
    data: Any,
    queries: Any = None,
    *,
    radius: float,
    metric: str = "euclidean",
    where: Any = None,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
    output: OutputPath | None = None,
) -> Matches | Path | str:
    """Every pair of a query and a row at distance <= `radius` (inner product: >= `radius`).

    Without `queries`, each pair of rows appears once, the lower row as the query.
    With `output`, the table is streamed to that file, and its path is returned.
    """
    kind = parse_metric(metric, bits=True)
    radius = checked_radius(radius, kind)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    if output is not None:
        how = {"radius": radius, "metric": metric, "where": where}
        return search_to_file(iter_within, data, queries, output, **how, **options)
    with search_call(data, queries, kind, **options) as call:
        rows, asked = open_loaders(call)
        ids, pieces, count = ids_of(rows, asked), [], 0
        mask, pairs = selection(rows, asked, where, None, ids)
        with closing(RadiusJoin(rows, asked, kind, radius, mask, pairs).pieces()) as found:
            for piece in found:
                pieces.append(piece)
                count += len(piece.query)
                advice = "Narrow the radius, or stream them to a file with `output` (-o)."
                check_result_fits(count * PAIR_BYTES, f"the first {count:,} pairs", advice)
        return Matches(*Found.joined(pieces), kind, ids)


def iter_within(
    data: Any,
    queries: Any = None,
    *,
    radius: float,
    metric: str = "euclidean",
    where: Any = None,
    **options: Any,
) -> Iterator[Matches]:
    """`within` for one group of queries after another."""
    kind = parse_metric(metric, bits=True)
    radius = checked_radius(radius, kind)
    with search_call(data, queries, kind, **options) as call:
        rows, asked = open_loaders(call)
        ids = ids_of(rows, asked)
        mask, pairs = selection(rows, asked, where, None, ids)
        piece = None
        with closing(RadiusJoin(rows, asked, kind, radius, mask, pairs).pieces()) as found:
            for piece in found:
                yield Matches(*piece, kind, ids)
        if piece is None:  # a file gets its columns from a result
            yield Matches(*Found.joined([]), kind, ids)
