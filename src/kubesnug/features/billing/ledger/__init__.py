"""The ledger of metered use, in SQLite or PostgreSQL."""
