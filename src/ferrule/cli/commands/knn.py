from typing import TYPE_CHECKING, Annotated

from ferrule.cli.options import (
    Data,
    Exclude,
    Metric,
    Output,
    Queries,
    QueryColumn,
    QueryId,
    Where,
    option,
)

if TYPE_CHECKING:
    from ferrule.cli.job import Job


def knn(
    job: "Job",
    data: Data,
    queries: Queries = None,
    k: Annotated[int, option("-k", value="COUNT", help="Neighbours for each query.")] = 10,
    metric: Metric = "euclidean",
    where: Where = None,
    exclude: Exclude = None,
    output: Output = None,
    query_column: QueryColumn = None,
    query_id: QueryId = None,
) -> None:
    """Find each query's k nearest rows, exactly."""
    from ferrule.algorithms.exact.knn import iter_knn
    from ferrule.cli.pairs import Pairing, open_exclusions

    job.expect(metric)
    pairing = Pairing(job, data, queries, query_column, query_id, where)
    pairing.run(
        iter_knn, output, "neighbour", k=k, metric=metric, exclude=open_exclusions(job, exclude)
    )
