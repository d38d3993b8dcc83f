"""Demand for nodes over time."""
