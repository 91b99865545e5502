"""The settings of pods and clusters."""

from __future__ import annotations

import attrs

from runpod_iac._sandbox.settings.declaring import SECONDS, Expected, setting
from runpod_iac._sandbox.shapes import boolean

_FLAG = Expected(boolean, "true or false")


@attrs.define(kw_only=True, slots=False)
class PodSettings:
    pod_start: float = setting(2.0, SECONDS)
    old_runtime_for: float = setting(30.0, SECONDS)
    zero_uptime: bool = setting(False, _FLAG)
    resumes_without_gpu: bool = setting(False, _FLAG)
