"""Scalar quantization on the CPU: to tiles of int8, int16 or bits, laid out as quantize.h says."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, host_views
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.threads import even_blocks, share_out, thread_count
from ferrule.ops.exact import batch
from ferrule.ops.exact.batch import QuantizedRows, QuantParams
from ferrule.ops.exact.quantize import plan
from ferrule.ops.native import aligned_bytes, counts_by_lane, cpu_kernels, padded_width
from ferrule.runtime import Array, Stream

WIDEST: batch.Precision = "int16"
TILE_ROWS = 64
TILE_TERMS = np.dtype(
    [
        ("highest_row", np.int32),
        ("padding", np.uint8, 60),
        *((name, np.float32, TILE_ROWS) for name in ("step", "bias", "norm", "error")),
        ("row", np.int32, TILE_ROWS),
        ("length", np.float64, TILE_ROWS),
    ]
)

_ELEMENTS_PER_BLOCK = 1 << 20
_SAMPLES = 128
_SAMPLE_BYTES = 24  # for each element: widened, transposed and sorted
_PADDING = 1024  # bytes by which the arrays may be rounded up


def row_bytes(width: int, precision: batch.Precision) -> int:
    """Of one row's code."""
    return 4 * ceil_div(width * (2 if precision == WIDEST else 1), 4)


def bytes_per_row(stream: Stream | None, width: int, bits: bool = False) -> int:
    return row_bytes(width, "bits" if bits else WIDEST) + TILE_TERMS.itemsize // TILE_ROWS


def first_precision(metric: Metric) -> batch.Precision:
    """int8, unless told otherwise: a search finds out by itself which queries need more."""
    precision = WIDEST if plan.forced_precision() == "float16" else "int8"
    return "bits" if metric.counts_bits else precision


def first_bytes_per_row(stream: Stream | None, width: int, metric: Metric) -> int:
    """A row's first code, its terms, and its number in `chosen`."""
    return Tiles.nbytes(TILE_ROWS, width, first_precision(metric)) // TILE_ROWS + 4


def fixed_bytes(stream: Stream | None, width: int) -> int:
    """The centre and the last tile."""
    return 8 * padded_width(width) + TILE_ROWS * bytes_per_row(stream, width) + _PADDING


def centre_and_scale(
    values: HostArray, metric: Metric, chosen: RowIds | None, centre: Floats | None = None,
    memory: int | None = None,
) -> tuple[Floats, float]:  # fmt: skip
    """From a sample that fits in `memory`. Unlike a mean, the median is not moved by outliers."""
    count = len(values if chosen is None else chosen)
    samples = min(_SAMPLES, plan.sample_size(count, values.shape[1]))
    if memory is not None:
        samples = min(samples, max(1, memory // (_SAMPLE_BYTES * padded_width(values.shape[1]))))
    picks = np.arange(samples) * count // samples
    sample, _ = widened(values[picks if chosen is None else chosen[picks]], metric)
    if centre is None:
        centre = np.sort(np.ascontiguousarray(sample.T))[:, samples // 2].copy()
    sample -= centre
    return centre, plan.scale_for(np.einsum("ij,ij->i", sample, sample).tolist())


class Tiles:
    """The rows `chosen` of `values`, or all, quantized in that order: `TILE_ROWS` to a tile.

    `memory` is `Tiles.nbytes` long and starts on a cache line. The `invalid` rows keep their place,
    and match nothing.
    """

    def __init__(
        self,
        values: HostArray,
        metric: Metric,
        chosen: RowIds | None = None,
        precision: batch.Precision = "int8",
        around: tuple[Floats, float] | None = None,
        memory: HostArray | None = None,
    ) -> None:
        self.values, self.metric, self.precision = values, metric, precision
        self.count, self.width = len(values if chosen is None else chosen), values.shape[1]
        self.tiles, self.row_bytes = (
            ceil_div(self.count, TILE_ROWS),
            row_bytes(self.width, precision),
        )
        self.ascending = chosen is None or bool((chosen[1:] > chosen[:-1]).all())
        around = (np.zeros(self.width), 1.0) if metric.counts_bits else around
        self.centre, self.scale = around or centre_and_scale(values, metric, chosen)
        if memory is None:
            memory = aligned_bytes(self.nbytes(self.count, self.width, precision))
        codes, terms = np.split(memory, [self.tiles * TILE_ROWS * self.row_bytes])
        self.terms = terms.view(TILE_TERMS)
        centre = np.zeros(padded_width(self.width))
        centre[: self.width] = self.centre
        self.kernels = cpu_kernels()  # the layout of the codes is this variant's
        self.struct: Any = self.kernels.QuantizedRows(
            values=values, metric=metric, centre=centre, scale=self.scale,
            code_bytes=2 if precision == WIDEST else 1, codes=codes.view(np.int32), terms=terms,
            counts_by_lane=counts_by_lane(self.kernels.variant),
        )  # fmt: skip
        self.invalid: RowIds = np.empty(0, np.int32)
        if self._fill(chosen):
            places = np.flatnonzero(self.terms["row"].ravel()[: self.count] < 0).astype(np.int32)
            self.invalid = places if chosen is None else chosen[places]

    @staticmethod
    def nbytes(count: int, width: int, precision: batch.Precision) -> int:
        tile = TILE_ROWS * row_bytes(width, precision) + TILE_TERMS.itemsize
        return ceil_div(count, TILE_ROWS) * tile

    def rows_in(self, tiles: slice, marks: HostArray | None = None) -> RowIds:
        """The numbers of the valid rows, or of those with a bit in their tile's word of `marks`."""
        rows: RowIds = self.terms["row"][tiles].ravel()
        if marks is None:
            return rows[rows >= 0]
        return rows.compress(np.unpackbits(marks[tiles].view(np.uint8), bitorder="little"))

    def _fill(self, chosen: RowIds | None) -> int:
        """Returns the number of invalid rows."""
        most = _ELEMENTS_PER_BLOCK // (TILE_ROWS * (self.width + 64))
        blocks = even_blocks(self.tiles, most, most // 4)
        threads, invalid = max(1, min(thread_count(), len(blocks))), []
        scratch = aligned_bytes(threads * 16 * padded_width(self.width)).reshape(threads, -1)

        def quantize(block: slice, thread: int) -> None:
            arguments = self.struct, chosen, self.count, block.start, block.stop, scratch[thread]
            invalid.append(self.kernels.quantize_rows(*arguments))

        share_out(quantize, blocks, threads)
        return sum(invalid)


def widest_params(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None
) -> QuantParams:
    centre, scale = centre_and_scale(host_views(stream, reads=[values])[0], metric, chosen)
    return QuantParams(metric, stream.upload(centre), scale, WIDEST)


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None = None, *, k: float = 10
) -> QuantizedRows:
    return quantize_rows_to(first_precision(metric), stream, values, metric, chosen)


def quantize_rows_to(
    precision: batch.Precision, stream: Stream, values: Array, metric: Metric, chosen: RowIds | None
) -> QuantizedRows:
    count, width = len(values if chosen is None else chosen), values.shape[1]
    memory = stream.empty((Tiles.nbytes(count, width, precision),), np.uint8)
    stored, room = host_views(stream, reads=[values], writes=[memory])
    tiles = Tiles(stored, metric, chosen, precision, memory=room)
    params = QuantParams(metric, stream.upload(tiles.centre), tiles.scale, precision)
    return QuantizedRows(values, params, count, tiles.invalid, memory, memory[:0], on_host=tiles)
