"""Picks rows by their costs: the largest, or at random. The host and a GPU pick the same rows."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, to_host
from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import ceil_div, subwarp_kernel
from ferrule.ops.top_k import selection_for
from ferrule.runtime import Array, Stream

_MOST_ON_DEVICE = 2560  # so many are selected in the shared memory of any card
_SHIFTS = 1 << 12


def values_at(stream: Stream, values: Array | HostArray, places: HostArray) -> HostArray:
    if not isinstance(values, Array):
        return values[places]
    chosen = gather_rows(stream, values.reshape(len(values), 1), places.astype(np.int32))
    return stream.download(chosen)[:, 0]


def _gpu_largest(stream: Stream, values: Array | Floats, count: int, above: float) -> HostArray:
    count = min(count, len(values))
    if not isinstance(values, Array) or count > _MOST_ON_DEVICE:
        return _host_largest(stream, values, count, above)
    best, found = stream.empty((1, count), np.int64), stream.empty((1, count), np.float64)
    selection = selection_for(stream, 1, len(values), values.dtype, count, True)
    selection.run(values.reshape(1, len(values)), None, best, found)
    chosen: HostArray = stream.download(best)[stream.download(found) > above]
    return chosen


def _host_largest(stream: Stream, values: Array | Floats, count: int, above: float) -> HostArray:
    own, count = to_host(stream, values), min(count, len(values))
    sample = own[:: max(1, len(own) // (16 * count + 1024))]
    threshold = np.partition(sample, -count)[-count]  # which spares sorting most values
    places = np.flatnonzero(own >= threshold if threshold > above else own > above)
    if len(places) > count:
        places = places[own[places] >= np.partition(own[places], -count)[-count]]
    return places[np.argsort(-own[places], kind="stable")[:count]]


# The places of the `count` largest values over `above`: largest first, then lowest place.
largest = dispatch(_host_largest, _gpu_largest)


class PrioritySampler:
    """Samples rows without replacement, by the least cost that each has had.

    A row's priority is that cost over a uniform random number, and the highest are drawn.
    """

    BYTES_PER_ROW = FIXED_BYTES = 0  # of the device's memory

    def __init__(self, stream: Stream, rows: int, random: np.random.Generator) -> None:
        self._stream, self._rows, self._random = stream, rows, random
        # Shifting one set of random numbers gives each row a new one for every draw.
        self._uniforms: Any = random.random(rows + _SHIFTS, np.float32)
        self._least: Any = None

    def _prioritise(self, costs: Array | Floats, shift: int) -> Array | Floats:
        own, least = to_host(self._stream, costs), self._least
        self._least = own.copy() if least is None else np.minimum(least, own, out=least)
        priorities: Floats = self._least / (1 - self._uniforms[shift : shift + self._rows])
        return priorities

    def draw(self, costs: Array | Floats, size: int) -> tuple[HostArray, Floats, float]:
        """Up to `size` rows in order, their least costs, and the best priority that missed out.

        A row with a cost below that priority stands for as many rows as their ratio says.
        """
        stream = self._stream
        priorities = self._prioritise(costs, int(self._random.integers(_SHIFTS)))
        drawn = largest(stream, priorities, size + 1, 0)
        threshold = values_at(stream, priorities, drawn[size:]).item() if len(drawn) > size else 0
        drawn = np.sort(drawn[:size])
        return drawn, values_at(stream, self._least, drawn), threshold


class _GpuPrioritySampler(PrioritySampler):
    BYTES_PER_ROW = 4 + 8 + 8  # its random number, least cost and priority
    FIXED_BYTES = 4 * _SHIFTS + 64 * _MOST_ON_DEVICE

    def _prioritise(self, costs: Array | Floats, shift: int) -> Array | Floats:
        if not isinstance(costs, Array):
            return super()._prioritise(costs, shift)
        stream, rows = self._stream, self._rows
        if self._least is None:
            self._uniforms, self._least = stream.upload(self._uniforms), stream.upload(costs)
        found = stream.empty((rows,), np.float64)
        kernel, grid = subwarp_kernel("prioritise", np.dtype(np.float32), 1), ceil_div(rows, 256)
        stream.launch(kernel, grid, 256, costs, self._uniforms, shift, rows, self._least, found)
        return found


def sampler_type(stream: Stream) -> type[PrioritySampler]:
    return for_device(stream, cpu=PrioritySampler, gpu=_GpuPrioritySampler)
