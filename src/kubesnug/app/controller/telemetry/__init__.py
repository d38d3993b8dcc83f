"""What the running controller shows of itself: metrics, logs and the dashboard."""
