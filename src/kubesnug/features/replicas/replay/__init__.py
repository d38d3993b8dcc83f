"""Replica counts replayed over a recorded load."""
