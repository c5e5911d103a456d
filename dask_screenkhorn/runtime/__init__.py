"""Map-reduce over the tiles of a matrix on Dask, within a memory budget. It knows no transport."""
