"""Shares capacity fairly among queues of batch work."""
