"""`rpctl catalog`."""
