"""Lets pickles of released versions load: they name modules that have moved since."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old path -> the module that has its names now. The first three are only parents.
_MOVED = {
    "ferrule.search": "ferrule.algorithms",
    "ferrule.search.graph": "ferrule.algorithms.index.graph",
    "ferrule.search.clustering": "ferrule.algorithms.kmeans",
    "ferrule.search.clustering.fit": "ferrule.algorithms.kmeans.fit",
    "ferrule.search.clustering.result": "ferrule.algorithms.kmeans.result",
    "ferrule.search.duplicates": "ferrule.algorithms.duplicates.find",
    "ferrule.search.exact": "ferrule.algorithms.index.exact",
    "ferrule.search.graph.index": "ferrule.algorithms.index.graph.index",
    "ferrule.search.ivf": "ferrule.algorithms.index.ivf.index",
    "ferrule.search.knn": "ferrule.algorithms.exact.knn",
    "ferrule.search.loading": "ferrule.algorithms.index.load",
    "ferrule.search.pairwise": "ferrule.algorithms.pairwise",
    "ferrule.search.pca": "ferrule.algorithms.pca.fit",
    "ferrule.search.results": "ferrule.core.results",
    "ferrule.search.top_k": "ferrule.algorithms.top_k",
    "ferrule.search.within": "ferrule.algorithms.exact.within",
    "ferrule.ops.metrics": "ferrule.ops.common.metrics",
    "ferrule.dask.clustering": "ferrule.dask.kmeans",
    "ferrule.dask.components": "ferrule.dask.pca",
    "ferrule.dask.groups": "ferrule.dask.duplicates",
    "ferrule.dask.nearest": "ferrule.dask.knn",
}


class _Importer:
    """Asked last, so only for modules that do not exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = import_module(_MOVED[module.__name__]).__getattribute__


sys.meta_path.append(_Importer())
