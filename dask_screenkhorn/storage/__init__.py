"""Where bytes live: local paths and URLs, checked zarr matrices, versioned records."""
