"""Many histograms on one cost, which share each pass."""
