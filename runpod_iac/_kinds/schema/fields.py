"""What a kind declares about each of its fields. The layers above the kinds act on these flags, never on a name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from runpod_iac._kinds.field_types.names import Name
from runpod_iac._kinds.field_types.values import ValueType


@frozen
class Keys:
    """Marks a table that users fill with keys of their own. A stack owns the keys that it declares, and no others."""

    platform: re.Pattern[str]
    """The keys that Runpod adds by itself."""
    injected_by: Mapping[str, str]
    """For a key that Runpod adds only when a flag is set, the path of that flag."""


@frozen
class Field:
    """One key of a resource's table: its type, its place in Runpod's JSON, and what changing it costs."""

    path: str
    type: ValueType
    doc: str
    wire: str = ""
    """The dotted path in Runpod's JSON. Empty when the kind maps the field itself."""
    default: Any = None
    required: bool = False

    # What a change costs

    replaces: bool = False
    """Runpod cannot change it, so a change needs a new object."""
    disturbs: bool = False
    """A change rolls workers or restarts the pod."""
    clearable: bool = True
    grows_only: bool = False
    decides_release: bool = False
    """It says which code runs, so a rollback must restore it exactly."""
    protects: bool = False
    """It is a lock. While it is set, the object is not meant to be restarted, stopped or deleted."""

    # How Runpod treats it

    chosen: bool = False
    """Runpod chooses it when it is left out, so it is managed only while the stack declares it."""
    readable: bool = True
    volatile: bool = False
    """It can change although nobody writes it."""
    after_create: bool = False
    """A create cannot set it, so an update follows."""
    shows_after_restart: bool = False
    """Runpod accepts a new value at once, and reports the old one until the object starts again."""
    rounded: bool = False
    """Runpod may round this number, even after it has answered with the number that was sent."""
    identifies: bool = False
    """It helps to recognise the object of a create whose answer was lost."""

    # How a stack writes it

    secret: bool = False
    """It must come from the environment or a file."""
    link: str = ""
    """The kind whose keys it holds."""
    keys: Keys | None = None
    """Set for a table such as `env`. Each key then has a path of its own, such as `env.DEBUG`."""
    local: bool = False
    """It steers rpctl and is never sent."""
    counts: bool = False
    """It says how many resources the table declares."""
    merges: bool = True
    """False for a table whose keys exclude each other, so that a stage or `extends` replaces it whole."""
    selects_rules: bool = False
    """The kind's other rules depend on its value, so they are not checked while that is unknown."""
    supplies: tuple[str, ...] = ()
    """The required fields that a stack may leave out once it gives this one."""
    read_with: tuple[str, ...] = ()
    """The other fields on which its meaning depends."""

    @property
    def only_while_declared(self) -> bool:
        return self.chosen or self.keys is not None

    def is_rounding(self, desired: Any, live: Any) -> bool:
        """Whether the live value is near enough to be what Runpod made of the desired one."""
        is_number = self.rounded and isinstance(desired, int) and isinstance(live, int)
        return is_number and 0 < abs(live - desired) < max(10, desired / 8)

    def key_in(self, path: str) -> str:
        """`DEBUG` for the path `env.DEBUG`."""
        return path[len(self.path) + 1 :]

    def is_platform_key(self, path: str) -> bool:
        return self.keys is not None and self.keys.platform.fullmatch(self.key_in(path)) is not None


NAME = Field("name", Name(), "The name on Runpod. Default `STACK-KEY`, or `STACK-STAGE-KEY` in a stage.", "name")
