"""Moves running pods off busy nodes, and empties nodes."""
