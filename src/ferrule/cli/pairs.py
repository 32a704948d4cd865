"""What the commands that pair queries with rows have in common."""

import contextlib
from collections.abc import Callable
from typing import Any

from ferrule.cli.job import Job, describe
from ferrule.cli.keep import Kept
from ferrule.cli.terminal import counted
from ferrule.errors import InputError
from ferrule.tables import Source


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
        self._kept = Kept(job.options.keep, query=self._asking, neighbor=self.data)
        self._mask = None
        if where:
            from ferrule.core.filter_text import parse_filter  # It loads pyarrow.compute.

            self._mask = parse_filter(where).passing(self.data, self.data.count_rows())

    def run(self, search: Callable[..., Any], output: str | None, noun: str, **how: Any) -> None:
        """Write each batch of results while `search` finds the next."""
        job, found = self._job, 0
        with job.output(output, queries=self._asking.count_rows()) as writer:
            results = job.operation(search)(self.data, self.queries, where=self._mask, **how)
            with contextlib.closing(results):
                for result in results:
                    table = self._kept.add_to(result.to_arrow())
                    writer.write(table)
                    found += table.num_rows
        work = describe(self.data)
        if self._mask is not None:
            work += f", {self._mask.sum():,} passing --where"
        if self.queries is not None:
            work += f", {describe(self.queries, 'query', 'queries')}"
        job.summarize(f"{work}, {how['metric']}", counted(found, noun), output)
