"""Runs offline pods in the room that online pods leave."""
