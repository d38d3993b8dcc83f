"""What each pod may use in the coming hours, and what that adds up to on each node."""
