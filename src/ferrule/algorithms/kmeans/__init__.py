"""K-means."""

from ferrule.algorithms.kmeans.fit import assign, kmeans, train
from ferrule.algorithms.kmeans.passes import Pass, Request, fetch_rows, one_pass
from ferrule.algorithms.kmeans.result import KMeans
from ferrule.algorithms.kmeans.settings import Settings

__all__ = [
    "KMeans",
    "Pass",
    "Request",
    "Settings",
    "assign",
    "fetch_rows",
    "kmeans",
    "one_pass",
    "train",
]
