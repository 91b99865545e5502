"""`rpctl cost`."""
