"""The Kubernetes objects that only this feature reads or writes."""
