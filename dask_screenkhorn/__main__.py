"""`python -m dask_screenkhorn` is the `dask-screenkhorn` command."""

from .cli.main import main

if __name__ == "__main__":
    main()
