"""`rpctl status`."""
