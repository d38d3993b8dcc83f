"""Fills the ledger, and makes statements of it."""
