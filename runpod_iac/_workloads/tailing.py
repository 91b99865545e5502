"""`Tail` has moved to `_api/tailing.py`."""

from runpod_iac._api.tailing import Tail

__all__ = ["Tail"]
