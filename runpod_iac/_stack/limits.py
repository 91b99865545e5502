"""Bounds far above real use, so that a runaway stack is refused at once."""

from runpod_iac._errors import RpctlError

STACK_BYTES = 10_000_000
RESOURCES = 20_000
STAGES = 256
NESTING = 32
REFERENCE_DEPTH = 32
NAME_LENGTH = 255
VALUE_SIZE = 1_048_576
"""Runpod takes no larger request."""
EXPANDED_SIZE = 100_000_000
FIELDS = 1_000_000
DEPENDENCIES = 1_000_000
PROBLEMS = 200


class TooLargeError(RpctlError):
    """The whole stack is past a limit, so loading stops."""


def enforce(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise TooLargeError(f"the stack is past the limit of {limit:,} {unit}", "Split it into several stacks.")
