"""Use, reservations and nodes from Prometheus, as totals for the ledger."""
