"""A job log as offline work beside a replayed cluster."""
