"""`rpctl state`."""
