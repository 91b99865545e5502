"""Infrastructure as code for Runpod. What `__all__` names is the public API; everything else is private."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from runpod_iac._errors import LockedError, Problem, RpctlError, StackError, StateError
from runpod_iac._version import __version__

if TYPE_CHECKING:
    from runpod_iac.engine.public import ApplyError, Event, Outcome, Plan, Stack, apply, load, plan

__all__ = [
    "ApplyError",
    "Event",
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
    "load",
    "plan",
]


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from runpod_iac.engine import public

        return getattr(public, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the folders `plan` and `apply` would otherwise hide the functions of those names.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
