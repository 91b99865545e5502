"""`rpctl import`."""
