"""The settings of endpoints and their workers."""

from __future__ import annotations

import attrs

from runpod_iac._sandbox.settings.declaring import SECONDS, setting


@attrs.define(kw_only=True, slots=False)
class EndpointSettings:
    cold_start: float = setting(2.0, SECONDS)
    stale_for: float = setting(5.0, SECONDS)
