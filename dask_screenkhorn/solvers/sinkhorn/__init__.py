"""Converged entropic transport in a few passes."""
