"""scikit-learn estimators that compute with ferrule: a pipeline switches by changing an import.

They extend their namesakes, with ferrule's `device` and `memory`. What ferrule does not compute,
the namesake does, and `fallback_reason_` says why.
"""

from importlib.util import find_spec

from ferrule.errors import UnavailableError

if find_spec("sklearn") is None:
    raise UnavailableError("ferrule.sklearn needs scikit-learn: pip install 'ferrule[sklearn]'")

from ferrule.sklearn.cluster import KMeans
from ferrule.sklearn.decomposition import PCA
from ferrule.sklearn.neighbors import KNeighborsTransformer, NearestNeighbors

__all__ = ["PCA", "KMeans", "KNeighborsTransformer", "NearestNeighbors"]
