"""Chooses each new pod's node, and lets it through the scheduling gate."""
