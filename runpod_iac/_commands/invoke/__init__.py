"""`rpctl invoke`."""
