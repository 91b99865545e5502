"""`rpctl ls` and `rpctl cp`."""
