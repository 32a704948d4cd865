"""The steps of an exact search: quantize, scan, refine and merge."""
