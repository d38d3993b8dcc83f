"""Reading and writing users' files: YAML, tables and HTML pages."""
