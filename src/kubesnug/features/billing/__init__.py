"""Meters use, and bills for it."""
