"""Price catalogs."""
