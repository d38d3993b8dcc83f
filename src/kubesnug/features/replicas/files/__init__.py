"""The files that it reads and writes."""
