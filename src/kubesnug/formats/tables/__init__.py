"""Parquet and CSV files with declared columns."""
