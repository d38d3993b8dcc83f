"""Puts the features together: the controller's start, the commands and the dashboard."""
