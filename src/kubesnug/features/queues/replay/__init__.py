"""Runs a job log through the queues, and through simpler rules for comparison."""
