"""The embedded store, for clusters without Prometheus."""
