"""`rpctl dev`."""
