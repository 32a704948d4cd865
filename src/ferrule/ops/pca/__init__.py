"""The steps of PCA: covariance, eigenvectors and projection."""
