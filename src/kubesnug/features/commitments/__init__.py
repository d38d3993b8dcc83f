"""Advises how many nodes to commit to."""
