"""`rpctl init`."""
