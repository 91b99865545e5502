"""`rpctl graph`."""
