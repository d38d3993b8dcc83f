"""Recommenders that size each series on its own. Usage is [row, resource, slot], oldest first; NaN is no sample."""
