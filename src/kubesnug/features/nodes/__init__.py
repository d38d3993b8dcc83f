"""Asks the node autoscaler for nodes, and finds out which it removes."""
