"""Users' arrays and tables, zarr, and our stored formats. Nothing here makes a pass."""
