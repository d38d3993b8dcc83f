"""Everything that talks to Kubernetes and to its metrics, for all features."""
