"""`kubesnug doctor`. A feature adds its own check to `examination.CHECKS`."""
