"""Carries the decisions out on a cluster."""
