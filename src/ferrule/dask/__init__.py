"""ferrule's calls on the workers of a Dask cluster, each with its own device and its own rows.

Every call takes a `distributed.Client`, and then the arguments of the local call. `device` and
`memory` apply to each worker. The data is Parquet files that all of them can read.
"""

from ferrule.dask.duplicates import duplicates
from ferrule.dask.kmeans import kmeans
from ferrule.dask.knn import knn
from ferrule.dask.pca import pca

__all__ = ["duplicates", "kmeans", "knn", "pca"]
