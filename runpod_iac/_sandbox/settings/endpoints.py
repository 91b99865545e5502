"""The settings of endpoints and their workers."""

from __future__ import annotations

import attrs

from runpod_iac._sandbox.settings.declaring import SECONDS, Expected, setting
from runpod_iac._sandbox.shapes import boolean, integer


@attrs.define(kw_only=True, slots=False)
class EndpointSettings:
    """How simulated endpoints behave. The defaults follow reports from the live service."""

    cold_start: float = setting(2.0, SECONDS)
    stale_for: float = setting(5.0, SECONDS)
    standby_workers: int = setting(3, Expected(integer(0, 100), "a whole number from 0 to 100"))
    standby_stale_for: float = setting(3600.0, SECONDS)
    paused_for: float = setting(20.0, SECONDS)
    cancel_time: float = setting(21.0, SECONDS)
    creates_paused: bool = setting(False, Expected(boolean, "true or false"))
