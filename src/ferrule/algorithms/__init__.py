"""A home for each algorithm. Each exists once, over operations that run on any device."""
