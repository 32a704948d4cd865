from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import Data, Metric, Output, Queries, QueryColumn, QueryId, Where, option

if TYPE_CHECKING:
    from ferrule.cli.job import Job

Radius = Annotated[
    float,
    option("--radius", value="NUMBER", help="The greatest distance, or the least inner product."),
]


def within(
    job: "Job",
    data: Data,
    radius: Radius,
    queries: Queries = None,
    metric: Metric = "euclidean",
    where: Where = None,
    output: Output = None,
    query_column: QueryColumn = None,
    query_id: QueryId = None,
) -> None:
    """Find every pair that is no farther apart than a radius."""
    from ferrule.algorithms.exact.within import iter_within
    from ferrule.cli.pairs import Pairing

    job.expect(metric)
    pairing = Pairing(job, data, queries, query_column, query_id, where)
    pairing.run(iter_within, output, "pair", radius=radius, metric=metric)
