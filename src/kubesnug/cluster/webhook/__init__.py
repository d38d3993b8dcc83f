"""The admission webhook's address, certificate, registration and hooks."""
