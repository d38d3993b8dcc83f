"""What a live cluster needs next, worked out on a fork of the snapshot."""
