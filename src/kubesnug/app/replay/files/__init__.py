"""Scenario and decision files."""
