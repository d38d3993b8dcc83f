"""Leaving nothing stuck when a controller stops, dies or is uninstalled."""
