"""`rpctl login`."""
