"""What a kind declares about each of its fields. The layers above the kinds act on these flags, never on a name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from runpod_iac._kinds.field_types.names import Name
from runpod_iac._kinds.field_types.values import ValueType


class Keys(Struct, frozen=True):
    """Marks a table whose keys the user chooses. A stack manages only the keys that it declares."""

    platform: re.Pattern[str]
    """The keys that Runpod adds by itself."""
    injected_by: Mapping[str, str]
    """For a key that Runpod adds only when a flag is set, the path of that flag."""


class Field(Struct, frozen=True):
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
    """Runpod cannot change the field, so a change needs a new object."""
    disturbs: bool = False
    """A change rolls workers or restarts the pod."""
    clearable: bool = True
    grows_only: bool = False
    decides_release: bool = False
    """The field decides which code runs, so a rollback must restore it exactly."""
    waits_for_release: bool = False
    """A value that rpctl derives for the field is first sent with a change that disturbs the object anyway."""
    protects: bool = False
    """The field is a lock. While it is set, the object should not be restarted, stopped or deleted."""

    # How Runpod treats it

    chosen: bool = False
    """Runpod chooses the value when it is left out, so the field is managed only while the stack declares it."""
    readable: bool = True
    volatile: bool = False
    """The value can change although nobody writes it."""
    after_create: bool = False
    """A create cannot set the field, so an update follows the create."""
    shows_after_restart: bool = False
    """Runpod accepts a new value at once, and reports the old one until the object starts again."""
    rounded: bool = False
    """Runpod may round this number, even after it has answered with the number that was sent."""
    identifies: bool = False
    """The field helps to find the new object when the answer to a create was lost."""

    # How a stack writes it

    secret: bool = False
    """The value must come from the environment or a file."""
    link: str = ""
    """The kind of resource that the field links to."""
    keys: Keys | None = None
    """Set for a table such as `env`. Each key then has a path of its own, such as `env.DEBUG`."""
    local: bool = False
    """The field controls what rpctl does, and is never sent to Runpod."""
    counts: bool = False
    """The field says how many resources the table declares."""
    merges: bool = True
    """False for a table whose keys exclude each other, so that a stage or `extends` replaces it whole."""
    selects_rules: bool = False
    """The kind's other rules depend on this value, so they are not checked while it is unknown."""
    supplies: tuple[str, ...] = ()
    """The required fields that a stack may leave out once it gives this one."""
    read_with: tuple[str, ...] = ()
    """The other fields that this field's meaning depends on."""

    @property
    def only_while_declared(self) -> bool:
        return self.chosen or self.keys is not None

    def is_rounding(self, desired: Any, live: Any) -> bool:
        """Whether the live value is close enough to be Runpod's rounding of the desired value."""
        is_number = self.rounded and isinstance(desired, int) and isinstance(live, int)
        return is_number and 0 < abs(live - desired) < max(10, desired / 8)

    def key_in(self, path: str) -> str:
        """Return `DEBUG` for the path `env.DEBUG`."""
        return path[len(self.path) + 1 :]

    def is_platform_key(self, path: str) -> bool:
        return self.keys is not None and self.keys.platform.fullmatch(self.key_in(path)) is not None


NAME = Field("name", Name(), "The name on Runpod. Default `STACK-KEY`, or `STACK-STAGE-KEY` in a stage.", "name")
