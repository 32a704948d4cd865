"""Opens a saved index of any kind."""

import os
from typing import Any

from ferrule.algorithms.index.exact import ExactIndex
from ferrule.algorithms.index.graph.index import GraphIndex
from ferrule.algorithms.index.ivf.index import IVFIndex
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.progress import Progress
from ferrule.errors import InputError
from ferrule.runtime import Stream
from ferrule.tables.wording import printable

KINDS: dict[str, type[ExactIndex | IVFIndex | GraphIndex]] = {
    kind._KIND: kind for kind in (ExactIndex, IVFIndex, GraphIndex)
}


def load(
    path: str | os.PathLike[str],
    *,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> Any:
    """The `ExactIndex`, `IVFIndex` or `GraphIndex` that `index.save` wrote, on any device.

    The file is verified and then mapped into memory: replace it if you like, but do not edit it.
    """
    with CallContext(device=device, memory=memory, progress=progress, stream=stream) as call:
        contents = Contents(path)
        if contents.kind not in KINDS:
            raise InputError(
                f"Cannot load {contents.name}: this ferrule knows no index of kind "
                f"{printable(contents.kind)}. Upgrade ferrule, or build the index again."
            )
        return KINDS[contents.kind]._loaded(call, contents)
