"""Advertises more than a node has, for pods whose requests must not change."""
