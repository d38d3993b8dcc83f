"""Scales ahead of load, through HPAs."""
