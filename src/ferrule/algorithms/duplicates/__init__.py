"""Groups of rows that are nearly the same."""
