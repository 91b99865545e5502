"""Limits on the size of a stack. They are far above real use, so that a runaway stack is refused quickly."""

from runpod_iac._errors import RpctlError

STACK_BYTES = 10_000_000
RESOURCES = 20_000
MODULE_CALLS = 5_000
STAGES = 256
NESTING = 32
REFERENCE_DEPTH = 32
MOVES = 100
"""How many former addresses one resource may have."""
NAME_LENGTH = 255
VALUE_SIZE = 1_048_576
"""Runpod accepts no larger request."""
EXPANDED_SIZE = 100_000_000
FIELDS = 1_000_000
DEPENDENCIES = 1_000_000
PROBLEMS = 200
FOLDERS = 100_000
"""How many folders one glob may search."""
PIPE_SECONDS = 30
"""Long enough to unlock a password manager that writes to a pipe."""
PIPE_WRITER_SECONDS = 2


class TooLargeError(RpctlError):
    """The whole stack is past a limit, so loading stops."""


def enforce(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise TooLargeError(f"the stack is past the limit of {limit:,} {unit}", "Split it into several stacks.")


class SizeBudget:
    """Counts the characters that a whole stack expands to, and stops the load at the limit."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > EXPANDED_SIZE:
            enforce(self.spent, EXPANDED_SIZE, "characters, once expanded")
