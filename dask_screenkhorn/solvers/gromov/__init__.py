"""Entropic Gromov-Wasserstein."""
