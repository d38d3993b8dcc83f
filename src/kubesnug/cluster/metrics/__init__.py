"""Measured usage, from Prometheus and the metrics API."""
