"""Workloads as sizing and planning see them, read once and without a write."""
