"""`--cluster`: the connection, and each call's counterpart on it."""

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.dask import duplicates, kmeans, pca
from ferrule.dask.cluster import Cluster, connect
from ferrule.dask.knn import iter_knn
from ferrule.dask.pairs import iter_within
from ferrule.dask.pca import iter_transform

_CALLS: tuple[Callable[..., Any], ...] = (
    duplicates, iter_knn, iter_transform, iter_within, kmeans, pca,
)  # fmt: skip


class Remote:
    def __init__(self, address: str, device: str, resources: contextlib.ExitStack) -> None:
        # Dask logs tracebacks for failures that end in an error of ours.
        logging.disable(logging.ERROR)
        resources.callback(logging.disable, logging.NOTSET)
        self._client = resources.enter_context(contextlib.closing(connect(address)))
        with Cluster(self._client, device=device, memory=None, progress=False) as cluster:
            self.place = cluster.describe()

    def counterpart(self, local: Callable[..., Any]) -> Callable[..., Any]:
        (call,) = (call for call in _CALLS if call.__name__ == local.__name__)
        return partial(call, self._client)
