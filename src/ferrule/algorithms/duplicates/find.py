"""Groups of rows that are nearly the same."""

from typing import Any

from ferrule.algorithms.duplicates.against import matches_in
from ferrule.algorithms.duplicates.crowds import LocalSearch
from ferrule.algorithms.duplicates.dense_groups import Feeder
from ferrule.algorithms.duplicates.grouping import Copies, Grouped, Grouping
from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.duplicates.result import Duplicates as Duplicates
from ferrule.algorithms.duplicates.result import result_of_groups, result_of_matches
from ferrule.algorithms.duplicates.rules import Rules, radius_for
from ferrule.algorithms.exact.join import open_loaders, search_call
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.kept import row_columns
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Stream


def group_rows(loader: ChunkLoader, radius: float, rules: Rules) -> Grouped:
    distinct, copies = distinct_rows(loader, rules.mask, rules.alike)
    join = RadiusJoin(loader, loader, Metric.COSINE, radius, distinct, rules.pairs, rules.ranks)
    if rules.ranks is not None:
        copies = Copies(*(rules.ranks[rows] for rows in copies))
    grouping = Grouping(loader.rows, copies, rules.copies_match)
    search = LocalSearch(join, rules.order)
    Feeder(grouping, search, rules.mutual, rules.order).add_pairs_among(distinct)
    return grouping.finish() if rules.order is None else grouping.finish().numbered(rules.order)


def duplicates(
    data: Any,
    *,
    similarity: float = 0.95,
    against: Any = None,
    prefer: str | None = None,
    where: Any = None,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> Duplicates:
    """The connected groups of rows whose cosine similarity is at least `similarity`.

    Groups can be chains, so a row's `keep` is false only if an earlier kept row is itself similar
    enough; `duplicate_of` is the nearest such row. With `prefer`, such as "max:quality", the better
    row is the earlier. With `against`, only matches in that other source count. Rows that fail
    `where` are nobody's duplicate.
    """
    radius = radius_for(similarity)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    with search_call(data, against, Metric.COSINE, **options) as call:
        rows, other = open_loaders(call)
        source = rows.source
        ids, kept = source.ids(), row_columns(source)
        rules = Rules.of(
            source, rows.rows, None if against is None else other.source, where, prefer
        )
        if against is None:
            return result_of_groups(group_rows(rows, radius, rules), ids, kept, source, rows.rows)
        other.source.ids()  # a fault in them shows before the search
        found = matches_in(other, rows, radius, rules.mask, rules.pairs)
        return result_of_matches(found, ids, other.source, kept, source, rows.rows)
