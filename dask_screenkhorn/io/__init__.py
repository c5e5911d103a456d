"""Reading users' arrays and tables, and writing this package's stores.

Reading: `arrays` and `files` are the ways in. zarr is read by `opening`, `checked` and `strict`,
text tables by `tables`, `headers` and `numerals`, and a Dask array's stores are found by `graphs`.
Writing: `records` stores results and checkpoints, `drafts` matrices, and both rely on `atomic`.

Libraries are imported where they are used, so an input in memory imports none for storage.
"""
