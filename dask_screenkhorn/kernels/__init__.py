"""Compiled loops over plain arrays. Nothing here knows of Dask or zarr."""
