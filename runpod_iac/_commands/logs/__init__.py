"""`rpctl logs`."""
