"""`rpctl doctor`."""
