"""Where the gateway's faults begin. The defaults follow Runpod's documentation and reports from its users."""

from __future__ import annotations

from msgspec import Struct


class Faults(Struct):
    """A test may lower these, to meet a fault with small files."""

    max_body: int = 500_000_000
    """For one PUT or one part."""
    page_size: int = 1000
    head_denied_from: int = 90_000_000
    """HEAD is denied for a file of this size, as it is for a missing one."""
    slow_from_bytes: int = 10_000_000_000
    """Joining this many bytes times out, though it succeeds. So does the first listing that must checksum as many."""
    slow_from_files: int = 10_000
    timed_out_part: int = 2
    """The first attempt at this part of each upload times out."""
    other_gateway: str = "US-KS-2"
    """Reports conflict, so this data centre plays those that came from it.

    It refuses a listing with a delimiter, an encoding type or a slash after the bucket, and it loses the first
    multipart upload of each file. The other data centres repeat the continuation token of a recursive listing.
    """
