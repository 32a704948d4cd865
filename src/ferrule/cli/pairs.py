"""What the commands that pair queries with rows have in common."""

from collections.abc import Callable
from typing import Any

from ferrule.cli.job import Job, describe
from ferrule.cli.keep import Kept
from ferrule.cli.terminal import counted
from ferrule.core.exclusions import read_pairs
from ferrule.core.filters import Filter
from ferrule.core.output import write_results
from ferrule.errors import InputError
from ferrule.tables import Source


def open_exclusions(job: Job, path: str | None) -> Any:
    """The pairs of --exclude, whose file no output may replace."""
    if path is None:
        return None
    job.inputs.append(path)
    return read_pairs(path, job.options.encoding)


class Pairing:
    """The two sides of a search, and the way from its results to the output."""

    def __init__(
        self,
        job: Job,
        data: list[str],
        queries: str | None,
        query_column: list[str] | None,
        query_id: str | None,
        where: list[str] | None,
    ) -> None:
        if queries is None and (query_column or query_id):
            raise InputError("--query-column and --query-id describe --queries, which is missing.")
        self._job = job
        self.data = job.open(data)
        self.queries: Source | None = None
        if queries is not None:
            self.queries = job.open_queries(queries, query_column, query_id)
        self._asking = self.queries or self.data
        self._where = Filter.of(where).select(self.data, self.data.count_rows(), self._asking)

    def run(self, search: Callable[..., Any], output: str | None, noun: str, **how: Any) -> None:
        """Write each batch of results while `search` finds the next."""
        job = self._job
        kept = Kept(job.options.keep, output, query=self._asking, neighbor=self.data)
        with job.output(output, queries=self._asking.count_rows()) as writer:
            results = job.operation(search)(self.data, self.queries, where=self._where, **how)
            found = write_results(results, writer, kept)
        work = describe(self.data)
        if self._where.mask is not None:
            work += f", {self._where.mask.sum():,} passing --where"
        if self.queries is not None:
            work += f", {describe(self.queries, 'query', 'queries')}"
        job.summarize(f"{work}, {how['metric']}", counted(found, noun), output)
