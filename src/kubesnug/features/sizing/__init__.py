"""Makes requests follow use, in a plan and in running pods."""
