"""`kubesnug restore`: puts original sizes and HPA targets back."""
