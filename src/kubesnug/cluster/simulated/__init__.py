"""A cluster in memory and on virtual time, for replays, plans and tests."""
