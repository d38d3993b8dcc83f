"""A comparison of policies, for people and for scripts."""
