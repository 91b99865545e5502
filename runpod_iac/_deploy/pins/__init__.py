"""Finds the digests for `pin`. This package is imported only for a stack that pins an image."""
