"""Infrastructure as code for Runpod. What `__all__` names is the public API; everything else is private."""

from runpod_iac._errors import LockedError, Problem, RpctlError, StackError, StateError
from runpod_iac._events import Event, Outcome
from runpod_iac._public import ApplyError, Job, Plan, Stack, apply, invoke, job, load, map, plan, spawn
from runpod_iac._version import __version__

__all__ = [
    "ApplyError",
    "Event",
    "Job",
    "LockedError",
    "Outcome",
    "Plan",
    "Problem",
    "RpctlError",
    "Stack",
    "StackError",
    "StateError",
    "__version__",
    "apply",
    "invoke",
    "job",
    "load",
    "map",
    "plan",
    "spawn",
]
