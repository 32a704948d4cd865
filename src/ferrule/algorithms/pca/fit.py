"""Principal component analysis."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.pca.covariance import ScatterStats, invalid_flags, scatter_of
from ferrule.algorithms.pca.eigen import top_eigenpairs
from ferrule.algorithms.pca.projection import Projection
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory, on_host
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.sizing import check_result_fits, rows_at_a_time
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Floats
from ferrule.runtime import Stream

_Fit = tuple[Floats, Floats, Floats, Floats]  # components, mean, variances and their shares

_CHUNK_VALUES = 1 << 25
_SIGN_TIE = 1e-4  # entries this near the largest count as equal, so that rounding flips no sign


class PCA:
    """The directions along which rows vary most, strongest first.

    `components` (components x width, orthonormal rows), `mean`, `explained_variance` and
    `explained_variance_ratio` are float64: NumPy arrays, or `ferrule.Array`s if the call was given
    a stream.
    """

    def __init__(
        self, components: Any, mean: Any, variance: Any, ratio: Any, columns: Sequence[str] = ()
    ) -> None:
        self.components, self.mean = components, mean
        self.explained_variance, self.explained_variance_ratio = variance, ratio
        self._columns = columns

    def transform(
        self,
        x: Any,
        *,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Any:
        """The coordinates of each row along the components, in float64. NaN for a skipped row."""
        with CallContext(x, device=device, memory=memory, progress=progress, stream=stream) as call:
            return self._onto_components(call).whole()

    def inverse_transform(
        self,
        y: Any,
        *,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Any:
        """The rows of the original space that have these coordinates, in float64."""
        matrix = on_host(self.components)
        with CallContext(y, device=device, memory=memory, progress=progress, stream=stream) as call:
            before = np.zeros(len(matrix))
            return Projection(call, "inverse_transform", before, matrix, on_host(self.mean)).whole()

    def _onto_components(self, call: CallContext) -> Projection:
        call.sources[0].align(self._columns)
        matrix = on_host(self.components).T
        return Projection(call, "transform", on_host(self.mean), matrix, np.zeros(matrix.shape[1]))

    def __repr__(self) -> str:
        count, width = self.components.shape
        share = on_host(self.explained_variance_ratio).sum()
        return f"<PCA: {count:,} of {width:,} dimensions, {share:.1%} of the variance>"


def pca(
    data: Any,
    components: int,
    *,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> PCA:
    """The `components` directions of greatest variance, from one pass over every row of `data`.

    Each component's sign makes its largest entry positive.
    """
    whole_number(components, "components")
    with CallContext(data, device=device, memory=memory, progress=progress, stream=stream) as call:
        loader = ChunkLoader(call, call.sources[0])
        loader.source.require_width()
        count = check_components(components, loader.width)
        if loader.rows < loader.width:
            parts = _from_rows(_valid_rows(loader), count, call)
        else:
            parts = _from_scatter(scatter_of(loader), count, call)
        loader.warn_of_skipped()
        vectors, mean, variance, ratio = map(call.deliver, parts)
        return PCA(vectors, mean, variance, ratio, loader.source.columns_used)


def pca_of_scatter(stats: ScatterStats, components: int, columns: Sequence[str] = ()) -> PCA:
    count = check_components(components, len(stats.mean))
    return PCA(*_from_scatter(stats, count), columns)


def iter_transform(
    model: PCA,
    x: Any,
    *,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
) -> Generator[tuple[int, Floats], None, None]:
    """`transform` for one chunk of rows after another, each with its first row's number."""
    with CallContext(x, device=device, memory=memory, progress=progress) as call:
        yield from model._onto_components(call).chunks()


def check_components(components: Any, width: int) -> int:
    count = whole_number(components, "components")
    if count > width:
        raise InputError(
            f"pca: {count:,} components were asked for, but the vectors have width {width:,}. "
            f"Ask for {width:,} or fewer."
        )
    return count


def _from_scatter(stats: ScatterStats, count: int, call: CallContext | None = None) -> _Fit:
    total = _total_scatter(stats.scatter, stats.count)
    values, vectors = top_eigenpairs(stats.scatter, count, call)
    return _signed(vectors), stats.mean, *_variances(values, total, stats.count)


def _valid_rows(loader: ChunkLoader) -> Floats:
    call, width = loader.call, loader.width
    what = f"a float64 copy of {loader.rows:,} x {width:,} values, and its products,"
    check_result_fits(3 * 8 * loader.rows * width, what, "Choose fewer columns.")
    size = rows_at_a_time(
        call,
        min(loader.rows, _CHUNK_VALUES // width),
        lambda size: loader.chunk_bytes(size) + size,
        f"read rows of width {width:,}",
    )
    rows, count = np.empty((loader.rows, width)), 0
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            flags = call.stream.download(invalid_flags(loader, chunk))
            valid = call.stream.download(chunk.values)[flags == 0]
            rows[count : count + len(valid)] = valid
            count += len(valid)
            call.report("Reading", chunk.first + len(chunk.values), loader.rows)
    return rows[:count]


def _from_rows(rows: Floats, count: int, call: CallContext) -> _Fit:
    """For more columns than rows: the rows' products with each other are the smaller matrix."""
    first = rows[:1].sum(axis=0)
    rows -= first  # so that a constant column's mean is exact
    rest = rows.sum(axis=0) / max(len(rows), 1)
    rows -= rest
    with np.errstate(over="ignore", invalid="ignore"):
        products = rows @ rows.T
    total = _total_scatter(products, len(rows))
    values, weights = top_eigenpairs(products, min(count, len(rows)), call)
    missing = (0, count - len(values))
    # QR also makes orthonormal directions of those that the rows do not span.
    vectors = np.linalg.qr(np.pad(rows.T @ weights.T, ((0, 0), missing)))[0].T
    return _signed(vectors), first + rest, *_variances(np.pad(values, missing), total, len(rows))


def _total_scatter(scatter: Floats, rows: int) -> float:
    if not rows:
        raise InputError("pca: the data has no valid rows, and at least one is needed.")
    with np.errstate(over="ignore"):
        total = float(np.trace(scatter))
    if not np.isfinite(total):
        raise InputError("pca: the sum of the squared values overflows float64. Scale them down.")
    return total


def _variances(values: Floats, total: float, rows: int) -> tuple[Floats, Floats]:
    values = np.maximum(values, 0)
    return values / max(rows - 1, 1), np.minimum(values / (total or 1), 1)


def _signed(vectors: Floats) -> Floats:
    sizes = np.abs(vectors)
    first = np.argmax(sizes >= (1 - _SIGN_TIE) * sizes.max(axis=1, keepdims=True), axis=1)
    signs = np.sign(vectors[np.arange(len(vectors)), first])
    return np.ascontiguousarray(vectors * signs[:, None] + 0.0)  # adding 0 turns -0 into 0
