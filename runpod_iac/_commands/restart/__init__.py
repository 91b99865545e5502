"""`rpctl restart`."""
