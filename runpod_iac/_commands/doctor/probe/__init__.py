"""`rpctl doctor --probe`."""
