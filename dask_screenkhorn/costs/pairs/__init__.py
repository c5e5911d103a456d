"""Costs that are lists of the allowed pairs."""
