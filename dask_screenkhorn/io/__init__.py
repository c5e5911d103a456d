"""Users' arrays and tables, zarr, and our stored formats. Nothing here makes a pass.

Only `checked` and `codecs` import zarr as they load, and they are imported where a store is opened.
So an input in memory costs the import of no library for storage or tables.
"""
