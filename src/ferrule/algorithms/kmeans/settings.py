"""The arguments of k-means, checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ferrule.core.arguments import finite_number, whole_number
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.errors import InputError
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.kmeans.assign.points import MOST_CLUSTERS
from ferrule.tables import Source, open_source
from ferrule.tables.columns import by_name

STARTS = ("k-means++", "random")


@dataclass(frozen=True, slots=True)
class Settings:
    clusters: int
    metric: Metric
    init: Any  # the name of a start, or a matrix on the host or on a GPU
    iterations: int
    tolerance: float
    seed: int
    init_columns: Sequence[str] = ()

    @classmethod
    def checked(
        cls, clusters: Any, metric: Any, init: Any, iterations: Any, tolerance: Any, seed: Any
    ) -> Self:
        clusters, kind = whole_number(clusters, "clusters"), parse_metric(metric)
        if clusters > MOST_CLUSTERS:
            raise InputError(f"clusters is {clusters:,}, but must be {MOST_CLUSTERS:,} or less")
        if kind.is_product:
            raise InputError(
                f"k-means has no metric {metric!r}, since a mean is not the best centre under "
                "inner product. Use euclidean or cosine."
            )
        if (fraction := finite_number(tolerance, "tolerance")) < 0:
            raise InputError(f"tolerance is {tolerance!r}, but must be 0 or more")
        most, seed = whole_number(iterations, "iterations", 0), whole_number(seed, "seed", 0)
        if init is None or isinstance(init, str):
            if init not in STARTS:
                raise InputError(
                    f'init is {init!r}: use "k-means++", "random" or a matrix of centroids'
                )
            return cls(clusters, kind, str(init), most, fraction, seed)
        with open_source(init) as source:
            matrix = _matrix_of(source)
            return cls(clusters, kind, matrix, most, fraction, seed, source.columns_used)

    def fitted_to(self, source: Source, rows: int, width: int) -> Self:
        """Refuses what the shape rules out, and puts given centroids in the columns' order."""
        self.check_rows(rows, rows, source.name)
        if isinstance(self.init, np.ndarray):  # centroids on a GPU are checked later
            self.check_init(self.init.shape, width, source.name)
        columns = source.columns_used
        order = None
        if len(columns) == len(self.init_columns) > 1:
            order = by_name(self.init_columns, columns, "init")
        if order is None:
            return self
        return replace(self, init=self.init.take(order, axis=1), init_columns=columns)

    @property
    def plus_plus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def check_init(self, shape: tuple[int, ...], width: int, name: str) -> None:
        if shape[0] != self.clusters:
            raise InputError(f"init has {shape[0]:,} rows, but clusters is {self.clusters:,}")
        if shape[1] != width:
            raise InputError(
                f"init has width {shape[1]}, but the rows of {name} have width {width}"
            )

    def check_rows(self, valid: int, rows: int, name: str) -> None:
        if valid < self.clusters:
            kind = "row" if valid == rows else "valid row"
            raise InputError(
                f"{name} has {valid:,} {kind}{'s' * (valid != 1)}, too few for {self.clusters:,} "
                f"cluster{'s' * (self.clusters != 1)}. Ask for fewer clusters."
            )


def _matrix_of(source: Source) -> Any:
    if source.resident is not None:
        if source.dims is None:
            return source.resident
        with CallContext(source) as call:
            return call.stream.download(ChunkLoader(call, source).load().values)
    if source.matrix is not None and not source.files:
        return source.matrix
    parts = [np.empty((0, source.width), source.dtype)]
    for batch in source.batches(1 << 26):
        if len(batch.unreadable):
            raise InputError(f"row {batch.start + batch.unreadable[0]} of init {batch.cause}")
        parts.append(batch.values.copy())
    return np.concatenate(parts)
