"""Requests and limits for each container of each workload. `workloads.size_workloads` is the way in."""
