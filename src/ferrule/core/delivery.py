"""Host memory for a result, made ready while the device is still working on it."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import for_device
from ferrule.runtime import Array, Stream

# Below this a thread costs more than the page faults. Above it the first copy would wait too long.
_LEAST_BYTES, _MOST_BYTES = 1 << 20, 256 << 20
_LEAST_SHARED_BYTES = 4 << 20  # from here on, two downloads at once are quicker than in turn


class HostResults:
    """A fresh array takes a page fault for every 4 KiB, which costs more than the copy into it.

    So a thread touches the pages while the caller waits for a GPU.
    """

    def __init__(self, stream: Stream, shape: tuple[int, ...], *dtypes: DTypeLike) -> None:
        self._stream, self._arrays = stream, [np.empty(shape, dtype) for dtype in dtypes]
        self._toucher: threading.Thread | None = None
        worthwhile = _LEAST_BYTES <= sum(array.nbytes for array in self._arrays) <= _MOST_BYTES
        if worthwhile and for_device(stream, cpu=False, gpu=True):
            self._toucher = threading.Thread(target=self._touch, name="ferrule-results")
            self._toucher.start()

    def _touch(self) -> None:
        for array in self._arrays:
            array.fill(0)

    def ready(self) -> list[HostArray]:
        if self._toucher is not None:
            self._toucher.join()
        return self._arrays

    def fill(self, sources: Sequence[Array], rows: slice = slice(None)) -> None:
        """Downloads one source into these rows of each array."""
        *others, own = zip((array[rows] for array in self.ready()), sources, strict=True)
        if own[1].nbytes < _LEAST_SHARED_BYTES:
            for pair in (*others, own):
                self._stream.copy(*pair)
            return
        with ThreadPoolExecutor(thread_name_prefix="ferrule-results") as threads:
            copies = [threads.submit(self._stream.copy, *pair) for pair in others]
            self._stream.copy(*own)
        for copy in copies:
            copy.result()
