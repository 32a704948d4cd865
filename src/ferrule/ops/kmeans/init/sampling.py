"""Picks rows by their costs: the largest, or at random. The host and a GPU pick the same rows."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import ceil_div, on_gpu, subwarp_kernel
from ferrule.ops.top_k import Selection
from ferrule.runtime import Array, Stream

_MOST_ON_DEVICE = 2560  # so many are selected in the shared memory of any card
_SHIFTS = 1 << 12


def values_at(stream: Stream, values: Array | HostArray, places: HostArray) -> HostArray:
    if not isinstance(values, Array):
        return values[places]
    chosen = gather_rows(stream, values.reshape(len(values), 1), places.astype(np.int32))
    return stream.download(chosen)[:, 0]


def largest(stream: Stream, values: Array | Floats, count: int, above: float = 0) -> HostArray:
    """The places of the `count` largest values `above` a bar: largest first, then lowest place."""
    count = min(count, len(values))
    if isinstance(values, Array) and on_gpu(stream) and count <= _MOST_ON_DEVICE:
        best, found = stream.empty((1, count), np.int64), stream.empty((1, count), np.float64)
        selection = Selection(stream, 1, len(values), values.dtype, count, largest=True)
        selection.run(values.reshape(1, len(values)), None, best, found)
        chosen: HostArray = stream.download(best)[stream.download(found) > above]
        return chosen
    own = stream.download(values) if isinstance(values, Array) else values
    sample = own[:: max(1, len(own) // (16 * count + 1024))]
    bar = np.partition(sample, -count)[-count]  # which spares sorting most values
    places = np.flatnonzero(own >= bar if bar > above else own > above)
    if len(places) > count:
        places = places[own[places] >= np.partition(own[places], -count)[-count]]
    return places[np.argsort(-own[places], kind="stable")[:count]]


class Lottery:
    """Priority sampling of rows by the least cost that each has had."""

    BYTES_PER_ROW = 20
    FIXED_BYTES = 4 * _SHIFTS + 64 * _MOST_ON_DEVICE

    def __init__(self, stream: Stream, rows: int, random: np.random.Generator) -> None:
        self._stream, self._rows, self._random = stream, rows, random
        # Shifting one set of random numbers gives each row a new one for every draw.
        self._luck: Any = random.random(rows + _SHIFTS, np.float32)
        self._least: Any = None

    def _priorities(self, costs: Array | Floats, shift: int) -> Array | Floats:
        stream, rows, first = self._stream, self._rows, self._least is None
        if not (isinstance(costs, Array) and on_gpu(stream)):
            own = stream.download(costs) if isinstance(costs, Array) else costs
            self._least = own.copy() if first else np.minimum(self._least, own, out=self._least)
            priorities: Floats = self._least / (1 - self._luck[shift : shift + rows])
            return priorities
        if first:
            self._luck, self._least = stream.upload(self._luck), stream.upload(costs)
        found = stream.empty((rows,), np.float64)
        stream.launch(
            subwarp_kernel("prioritise", np.dtype(np.float32), 1),
            ceil_div(rows, 256), 256, costs, self._luck, shift, rows, self._least, found,
        )  # fmt: skip
        return found

    def draw(self, costs: Array | Floats, size: int) -> tuple[HostArray, Floats, float]:
        """Up to `size` rows in order, their least costs, and the best priority that missed out.

        A row with a cost below that priority stands for as many rows as their ratio says.
        """
        stream = self._stream
        priorities = self._priorities(costs, int(self._random.integers(_SHIFTS)))
        drawn = largest(stream, priorities, size + 1)
        bar = float(values_at(stream, priorities, drawn[size:])[0]) if len(drawn) > size else 0
        drawn = np.sort(drawn[:size])
        return drawn, values_at(stream, self._least, drawn), bar
