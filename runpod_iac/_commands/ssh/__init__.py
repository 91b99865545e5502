"""`rpctl ssh`."""
