"""`rpctl lock`."""
