"""Which replica acts, and what the others do meanwhile."""
