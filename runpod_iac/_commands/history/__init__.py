"""`rpctl history`."""
