"""`rpctl run`."""
