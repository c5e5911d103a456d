"""The `dask-screenkhorn` command."""
