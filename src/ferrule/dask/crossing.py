"""Every block of queries against every shard of rows, for k nearest and for a radius alike."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ferrule.core.exclusions import excluded_pairs, with_exclusions
from ferrule.core.filters import Filter
from ferrule.core.notices import warn_of_skipped
from ferrule.core.results import Ids
from ferrule.dask.cluster import Cluster, Future, Step
from ferrule.dask.shards import Queries, Shard, cut
from ferrule.dask.worker import NO_ROWS, union
from ferrule.ops.common.arrays import RowNumbers
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.pair_filter import PairFilter


class Skipped(NamedTuple):
    rows: RowNumbers = NO_ROWS
    queries: RowNumbers = NO_ROWS

    @classmethod
    def joined(cls, parts: "list[Skipped]") -> "Skipped":
        return cls(union([part.rows for part in parts]), union([part.queries for part in parts]))


class Crossing:
    """The tasks of a search. `answer_bytes` is what a task returns for each query."""

    def __init__(
        self, cluster: Cluster, where: Any, answer_bytes: int, exclude: Any = None
    ) -> None:
        self.cluster, self.data, asking = cluster, cluster.sources[0], cluster.sources[-1]
        self.alone = len(cluster.sources) == 1
        # Candidates travel once for each shard, so many queries are better cut than the rows.
        self.queries = Queries(
            asking, self.data, answer_bytes, cluster.tasks_wanted if self.alone else 1
        )
        counts = self.queries.rows, self.data.count_rows()
        where, self.pairs = Filter.of(where).bound(self.data, counts[1], asking)
        if exclude is not None:
            listed = excluded_pairs(exclude, *counts, Ids(asking.ids(), self.data.ids()))
            self.pairs = with_exclusions(self.pairs, listed, *counts)
        if len(self.queries) == 1:  # Each shard adds work for every query: one a worker is enough.
            self.shards = cut(self.data, cluster.workers, where, multiple=cluster.workers)
        else:
            self.shards = cut(self.data, ceil_div(cluster.tasks_wanted, len(self.queries)), where)

    def _pairs_with(self, pairs: PairFilter | None, shard: Shard) -> list[Future]:
        """A search's last argument, under a filter that depends on the query."""
        if pairs is None:
            return []
        return [self.cluster.send(pairs.of_rows(slice(shard.start, shard.stop)))]

    def run(
        self,
        search: Callable[..., Any],
        merge: Callable[..., Any],
        finish: Callable[..., Any] | None = None,
        *further: Any,
    ) -> Iterator[Any]:
        """Each block's `finish(merge(search(placement, block, shard), ...), block, *further)`.

        They come in order, and each has a `skipped`. After the last, those rows are reported.
        """
        cluster = self.cluster

        def step(block: Shard) -> Step:
            sent: Future = cluster.send(block) if self.queries.travel else block
            own = self.pairs and self.pairs.of_queries(slice(block.start, block.stop))
            parts = [
                cluster.deal(search, cluster.placement, sent, rows, *self._pairs_with(own, rows))
                for rows in self.shards
            ]
            merged = cluster.merged(merge, parts)
            return Step(
                parts, merged if finish is None else cluster.submit(finish, merged, sent, *further)
            )

        skipped, total = Skipped(), len(self.queries) * len(self.shards)
        for result in cluster.results(map(step, self.queries), "Searching", total):
            skipped = Skipped.joined([skipped, result.skipped])
            yield result
        if self.alone:
            warn_of_skipped(union(list(skipped)), self.data.name)
        else:
            for rows, source in zip(skipped, cluster.sources, strict=True):
                warn_of_skipped(rows, source.name)
