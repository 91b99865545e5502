"""`rpctl rollback`."""
