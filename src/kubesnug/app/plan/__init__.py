"""`plan`, `export` and `doctor`: one look at a cluster and its history, without a write."""
