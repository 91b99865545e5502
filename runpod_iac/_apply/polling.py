"""Watching Runpod. However many steps are waiting, they share one listing per round."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from runpod_iac._api.client import Api

_LONGEST_PAUSE = 4.0
_STALLED_AFTER = 20
_FEWEST_TO_SHARE = 3


class Round(NamedTuple):
    since: float
    """A reading is news if it was asked for after this."""
    is_last: bool


def rounds(api: Api, seconds: float) -> Iterator[Round]:
    """The turns of a watch: one at once, then further and further apart, and the last when the time is up."""
    since = api.clock.now()
    deadline, pause = since + seconds, 0.5
    while api.clock.now() < deadline:
        yield Round(since, is_last=False)
        since = api.clock.now()
        api.sleep(min(pause, deadline - since))
        pause = min(pause * 2, _LONGEST_PAUSE)
    yield Round(max(since, deadline), is_last=True)
