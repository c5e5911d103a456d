"""Unregularised transport and assignment."""
