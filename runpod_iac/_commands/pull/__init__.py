"""`rpctl pull`."""
