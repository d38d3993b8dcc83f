"""What kube-scheduler requires and prefers, judged for all nodes at once."""
