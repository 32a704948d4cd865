"""The steps of k-means: init, assign and update."""
