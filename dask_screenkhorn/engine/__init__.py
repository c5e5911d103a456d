"""Passes over a cost on Dask: layout, scheduling, memory and progress. No solver is here."""
