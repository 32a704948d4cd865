"""Exact k nearest neighbours."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from ferrule.algorithms.exact.direct import search_directly
from ferrule.algorithms.exact.join import Join, open_loaders, search_call
from ferrule.core.arguments import whole_number
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.delivery import HostResults
from ferrule.core.exclusions import excluded_pairs, with_exclusions
from ferrule.core.filters import Filter, Selection
from ferrule.core.kept import pair_columns
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.output import OutputPath, search_to_file
from ferrule.core.progress import Progress
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import check_result_fits
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.best import Best
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.runtime import Stream


@overload
def knn(data: Any, queries: Any = None, *, output: None = None, **how: Any) -> Neighbors: ...


@overload
def knn(data: Any, queries: Any = None, *, output: OutputPath, **how: Any) -> Path | str: ...


def knn(  # type: ignore[misc]
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: str = "euclidean",
    where: Any = None,
    exclude: Any = None,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
    output: OutputPath | None = None,
) -> Neighbors | Path | str:
    """The `k` rows of `data` nearest to each query, exactly as a float64 brute force finds them.

    Without `queries`, every row is a query and is not its own neighbour. `where` selects the rows
    that may be neighbours: a mask, a pyarrow expression, or tests such as "doc != query.doc".
    `exclude` lists pairs of a query and a row that are never returned. Ties go to the lower row.
    With `output`, the table is streamed to that file, and its path is returned.
    """
    k, kind = whole_number(k, "k"), parse_metric(metric, bits=True)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    if output is not None:
        how = {"k": k, "metric": metric, "where": where, "exclude": exclude}
        return search_to_file(iter_knn, data, queries, output, **how, **options)
    with search_call(data, queries, kind, **options) as call:
        rows, asked = open_loaders(call)
        late = rows.source.on_card and exclude is None  # ids then come while the card searches
        ids = Ids() if late else ids_of(rows, asked)
        mask, pairs = selection(rows, asked, where, exclude, ids)
        labels = cache(partial(ids_of, rows, asked)) if late else ids
        return nearest(rows, asked, kind, mask, k, labels, pairs=pairs)


def iter_knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: str = "euclidean",
    where: Any = None,
    exclude: Any = None,
    **options: Any,
) -> Iterator[Neighbors]:
    """`knn` for one group of queries after another, with k cut to the number of rows."""
    k, kind = whole_number(k, "k"), parse_metric(metric, bits=True)
    with search_call(data, queries, kind, **options) as call:
        rows, asked = open_loaders(call)
        ids, k = ids_of(rows, asked), max(1, min(k, rows.rows))
        mask, pairs = selection(rows, asked, where, exclude, ids)
        join = Join(rows, asked, kind, mask, k=k, answer=k * Best.BYTES, pairs=pairs)
        with closing(join.groups()) as groups:
            for group in groups:
                best = Best.cleared(call.stream, kind, len(group.values), k)
                join.search(group, group.chosen(None), TopKSink(best))
                found = call.stream.download(best.rows), call.stream.download(best.distances)
                del best
                yield Neighbors(*found, kind, ids, group.first)
        if not asked.rows:
            yield Neighbors(np.empty((0, k), np.int64), np.empty((0, k)), kind, ids)


def ids_of(rows: ChunkLoader, queries: ChunkLoader) -> Ids:
    of_rows, kept = rows.source.ids(), pair_columns(queries.source, rows.source)
    return Ids(of_rows if queries is rows else queries.source.ids(), of_rows, kept)


def selection(
    rows: ChunkLoader, queries: ChunkLoader, where: Any, exclude: Any, ids: Ids
) -> Selection:
    """What a caller's `where` and `exclude` leave of a search."""
    mask, pairs = Filter.of(where).select(rows.source, rows.rows, queries.source)
    if exclude is not None:
        counts = queries.rows, rows.rows
        excluded = excluded_pairs(exclude, *counts, ids, rows.call.stream)
        pairs = with_exclusions(pairs, excluded, *counts)
    return Selection(mask, pairs)


def nearest(
    rows: ChunkLoader,
    queries: ChunkLoader,
    metric: Metric,
    mask: Mask | None,
    k: int,
    ids: Ids | Callable[[], Ids],
    quantized: QuantizedRows | None = None,
    pairs: PairFilter | None = None,
) -> Neighbors:
    """The whole answer, on the host or on the caller's stream. `ids` may be a cached function."""
    call, count, found = rows.call, queries.rows, max(1, min(k, rows.rows))
    stream, labels = call.stream, ids if callable(ids) else lambda: ids
    if not pairs and (small := search_directly(rows, queries, metric, mask, k, quantized)):
        return Neighbors(*small, metric, labels())
    on_host = result = None
    if call.blocking or found < k:
        what = f"{k:,} neighbours for each of {count:,} queries"
        advice = "Lower k, or stream them to a file with `output` (-o)."
        check_result_fits(count * k * Best.BYTES, what, advice)
        on_host = HostResults(call, np.empty((count, k), np.int64), np.empty((count, k)))
    else:
        result = Best.cleared(stream, metric, count, k)
    answer = 0 if result else found * Best.BYTES
    join = Join(
        rows, queries, metric, mask, k=found, answer=answer, quantized=quantized, pairs=pairs
    )
    with closing(join.groups()) as groups:
        for group in groups:
            size = len(group.values)
            span = slice(group.first, group.first + size)
            if result:
                sink = TopKSink(result if size == count else result[span])
                join.search(group, group.chosen(None), sink)
            elif on_host and found == k:
                _answer_on_host(join, group, span, on_host, labels)
            elif on_host:
                _answer_with_fewer(join, group, *(part[span, :found] for part in on_host.ready()))
    if result:
        return Neighbors(result.rows, result.distances, metric, labels())
    assert on_host is not None
    indices, distances = on_host.ready()
    indices[:, found:], distances[:, found:] = -1, metric.worst
    return Neighbors(call.deliver(indices), call.deliver(distances), metric, labels())


def _answer_on_host(
    join: Join, group: Chunk, span: slice, on_host: HostResults, meanwhile: Callable[[], object]
) -> None:
    best = Best.cleared(join.call.stream, join.metric, len(group.values), join.k)

    def fetch() -> None:
        on_host.fetch((best.rows, best.distances), span)
        meanwhile()

    sink = TopKSink(best, fetch if join.division.rows_stay else None)
    join.search(group, group.chosen(None), sink)
    if not sink.was_fetched:
        fetch()
    on_host.ready()


def _answer_with_fewer(join: Join, group: Chunk, indices: HostArray, distances: HostArray) -> None:
    """Where there are fewer than k rows, and only the first columns of the result are filled."""
    stream = join.call.stream
    best = Best.cleared(stream, join.metric, len(group.values), join.k)
    join.search(group, group.chosen(None), TopKSink(best))
    indices[:], distances[:] = stream.download(best.rows), stream.download(best.distances)
