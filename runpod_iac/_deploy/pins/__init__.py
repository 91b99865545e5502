"""Finding the digests for `pin`. Only a stack that has one imports this."""
