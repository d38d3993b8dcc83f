"""Job logs, and what a replay decided about them."""
