"""`kubesnug explain`."""
