"""Exact nearest neighbours, duplicates and clusters from files and frames, on tensor cores.

Names load on first use, so that `import ferrule` and `ferrule --help` cost almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ferrule import moved  # noqa: F401
from ferrule.errors import (
    BudgetError,
    ClosedError,
    CompileError,
    DeviceError,
    EmptyClustersWarning,
    FerruleError,
    InputError,
    OutOfMemoryError,
    OwnershipError,
    SkippedRowsWarning,
    UnavailableError,
)

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Budget",
    "BudgetError",
    "ClosedError",
    "CompileError",
    "Device",
    "DeviceError",
    "EmptyClustersWarning",
    "Event",
    "ExactIndex",
    "FerruleError",
    "GraphIndex",
    "IVFIndex",
    "InputError",
    "Kernel",
    "Neighbors",
    "OutOfMemoryError",
    "OwnershipError",
    "Pool",
    "SkippedRowsWarning",
    "Stream",
    "UnavailableError",
    "duplicates",
    "kmeans",
    "knn",
    "load",
    "pack",
    "pairwise",
    "pca",
    "top_k",
    "vectors",
    "within",
]

# Where each name is defined, unless that is the runtime.
_HOMES = {
    "ExactIndex": "algorithms.index.exact",
    "GraphIndex": "algorithms.index.graph.index",
    "IVFIndex": "algorithms.index.ivf.index",
    "Neighbors": "core.results",
    "duplicates": "algorithms.duplicates.find",
    "kmeans": "algorithms.kmeans.fit",
    "knn": "algorithms.exact.knn",
    "load": "algorithms.index.load",
    "pairwise": "algorithms.pairwise",
    "pca": "algorithms.pca.fit",
    "top_k": "algorithms.top_k",
    "vectors": "tables",
    "within": "algorithms.exact.within",
}

if TYPE_CHECKING:
    from ferrule.algorithms.duplicates.find import duplicates
    from ferrule.algorithms.exact.knn import knn
    from ferrule.algorithms.exact.within import within
    from ferrule.algorithms.index.exact import ExactIndex
    from ferrule.algorithms.index.graph.index import GraphIndex
    from ferrule.algorithms.index.ivf.index import IVFIndex
    from ferrule.algorithms.index.load import load
    from ferrule.algorithms.kmeans.fit import kmeans
    from ferrule.algorithms.pairwise import pairwise
    from ferrule.algorithms.pca.fit import pca
    from ferrule.algorithms.top_k import top_k
    from ferrule.core.results import Neighbors
    from ferrule.runtime import Array, Budget, Device, Event, Kernel, Pool, Stream, pack
    from ferrule.tables import vectors
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            globals()[name] = getattr(import_module(f"ferrule.{_HOMES.get(name, 'runtime')}"), name)
            return globals()[name]
        if name in ("dask", "rapids", "sklearn", "testing"):
            return import_module(f"ferrule.{name}")
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
