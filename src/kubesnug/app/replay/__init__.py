"""A simulated cluster that runs the real decisions over recorded usage."""
