"""`kubesnug run`: its start, leadership, webhook and telemetry."""
