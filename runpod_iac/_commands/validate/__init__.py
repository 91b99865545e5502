"""`rpctl validate`."""
