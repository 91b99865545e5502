"""Bounds far above real use, so that a runaway stack is refused at once."""

STACK_BYTES = 10_000_000
RESOURCES = 20_000
NESTING = 32
REFERENCE_DEPTH = 32
VALUE_SIZE = 1_048_576
"""Runpod takes no larger request."""
EXPANDED_SIZE = 200_000_000
FIELDS = 1_000_000
