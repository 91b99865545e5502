"""The settings of pods and clusters."""

from __future__ import annotations

import attrs

from runpod_iac._sandbox.settings.declaring import SECONDS, setting


@attrs.define(kw_only=True, slots=False)
class PodSettings:
    pod_start: float = setting(2.0, SECONDS)
