"""`kubesnug doctor`. A feature adds its own check to `checks.CHECKS`."""
