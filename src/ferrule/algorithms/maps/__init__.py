"""Maps of clusters: which rows are shown, where, and under what names."""
