"""Costs that are computed from two sets of points."""
