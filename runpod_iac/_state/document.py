"""The state document: what was applied, and what is unfinished. A record holds hashes, and no field's value."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final, Literal

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._state.given import Given
from runpod_iac._state.origin import Origin
from runpod_iac._state.salts import Sealed, hashed_id
from runpod_iac._structs import PartlyCompared, Stored, evolve

MAX_REVISIONS = 50


class Hashes:
    """The hashes of the applied value and of the value that Runpod then showed. Empty means absent or default.

    It is stored as one text. So it is not a struct or a tuple, which msgspec would store in its own way.
    """

    __slots__ = ("applied", "live")

    def __init__(self, applied: str = "", live: str = "") -> None:
        self.applied: Final = applied
        self.live: Final = live

    @classmethod
    @lru_cache(maxsize=4096)
    def parse(cls, text: str) -> Hashes:
        applied, slash, live = text.partition("/")
        return cls(applied, live if slash else applied)

    def __str__(self) -> str:
        return self.applied if self.applied == self.live else f"{self.applied}/{self.live}"

    def __iter__(self) -> Iterator[str]:
        return iter((self.applied, self.live))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hashes) and tuple(self) == tuple(other)


class Held(Stored, frozen=True):
    """The secrets that an object's containers read when they started."""

    boot: str
    """A marker that changes each time the containers start."""
    secrets: dict[str, str]
    """For each secret, the time when its value was set. The time is empty if an apply has overwritten the secret."""


class Record(Stored, frozen=True):
    """What the state remembers of one object on Runpod."""

    id: str
    name: str
    fields: dict[str, Hashes] = {}
    """The hashes by field path. For a table such as `env`, these are the keys that the stack owns."""
    dependencies: list[Address] = []
    protect: bool | None = None
    """None means that the object is protected only if it holds data."""
    created: int | None = None
    """The time when rpctl created the object. None if the object was imported or adopted."""
    unverified: bool = False
    """The object has not been seen to start, or has not passed its check."""
    restore: dict[str, int] = {}
    """Values that a restart has lowered and not yet put back."""
    unmanaged: list[str] = []
    """Fields that the kind gained in a later release. They are left alone until the stack declares them."""
    fallbacks: list[str] = []
    """Secret fields that hold the literal of `${env.X:-literal}`, and not a value from the environment."""
    repaired: dict[str, str] = {}
    """For a field that Runpod may round, the hash of the live value that the last apply overwrote as drift."""
    moved_back_from: Address | None = None
    """The address before a rollback or an unfinished apply. A file that still uses it finds this object."""
    member: str | None = None
    """The hashed id of the member who added it, for a kind that other members cannot see."""
    check: str | None = None
    """A hash of the checks at the last apply. Empty if there were none, and None if that is not known."""
    watch: str = ""
    """A hash of the watch at the last apply. Empty if there was none."""
    canary: bool = False
    """The object is a temporary copy of its resource, or the pod of a task that an apply ran. Any apply deletes it."""
    held: Held | None = None
    """None if the object uses no secret, or if rpctl has not seen it start."""
    is_unclaimed: bool = False
    """The object was handed over or adopted, and no apply has committed it yet. Only a destroy may delete it."""
    earlier_secrets: dict[str, list[str]] = {}
    """For each secret field, the fingerprints of the values that it had before, oldest first."""
    sources: dict[str, list[str]] = {}
    """For each field that is built from secrets, the variables and files that gave it text. Older formats lack it."""

    def is_of_another_member(self, account_id: str | None) -> bool:
        """Another member's object is invisible to this API key, although it still exists."""
        return bool(self.member and account_id and self.member != hashed_id(account_id))

    @property
    def config_hash(self) -> str:
        applied = sorted((path, hashes.applied) for path, hashes in self.fields.items() if hashes.applied)
        return hashlib.sha256(json.dumps(applied).encode()).hexdigest()[:16]


class Entry(Stored, frozen=True):
    """A record and its address, for lists in which several records can have the same address."""

    address: Address
    record: Record


class Former(Stored, frozen=True):
    """An object that has left the state, because it was deleted, forgotten or handed to another stage."""

    address: Address
    id: str
    name: str
    left: int
    """The time when the object left the state, in seconds since the epoch."""
    created: int | None = None
    """For the pod of a task, the time when its run began."""


class Intent(Stored, frozen=True):
    """A write that may have been sent, and may have been undone. `record` is the result if it succeeded."""

    action: Literal["create", "update", "delete", "watch"]
    """`watch` looks out for a duplicate, after a create that was sent twice."""
    address: Address
    record: Record
    prior_ids: list[str] = []
    """The ids of the objects that had this name before the create."""
    likeness: dict[str, str] = {}
    """Hashes that tell the new object from someone else's of the same name."""
    resent: bool = False
    earlier_names: list[str] = []
    """Other names under which the create was sent without a clear answer."""


class Changed(Stored, frozen=True):
    """What an apply did, or set out to do, at one address."""

    address: str
    action: str
    fields: list[str] = []
    drifted: list[str] = []
    """The fields that had been changed outside rpctl."""
    overwritten: dict[str, Any] = {}
    """The values that the drifted fields had, unless they may be secret. None means that a field was not set."""


class Lineage(Stored, frozen=True):
    """Facts about a revision's commit, so that a checkout without that commit can tell whether it is older."""

    committed: int
    """The time of the commit, in seconds since the epoch."""
    checkout: str
    """A hash that stands for the clone."""
    ancestors: str = ""
    """The first digits of each earlier commit, separated by spaces. Only the latest revisions keep these."""


class Revision(Stored, frozen=True):
    """One line of the history. The deployed values are in a file beside the state, which `config` names."""

    number: int
    time: str
    who: str
    summary: str
    config: str
    commit: str | None = None
    vars: dict[str, Any] = {}
    given_vars: list[str] = []
    """The variables that were set from outside the file, or taken from an earlier apply."""
    is_import: bool = False
    moves: dict[Address, Address] = {}
    """The new address of each resource that this revision moved."""
    later_moves: dict[Address, Address] = {}
    """The new address of each resource that `state mv` moved between this revision and the next."""
    adopted: list[Address] = []
    """The addresses of the objects that this revision imported or adopted."""
    bundles: list[str] = []
    """The digests of the revision's bundles, so that unused bundles can be found without reading any revision."""
    dirty: bool | None = None
    """Whether the checkout had uncommitted edits. None if that is not known."""
    changes: list[Changed] = []
    """The first few changes, and all drift. They are here so that listing the history reads no revision."""
    more: int = 0
    """The number of changes that are not in `changes`."""
    author: str | None = None
    """The person's name, where `who` is only a login."""
    is_partial: bool = False
    """The apply was run with --target or --exclude."""
    back_to: int | None = None
    """For a rollback, the number of the revision that it went back to."""
    lineage: Lineage | None = None
    """None if the apply did not run in a git checkout, or if an older release recorded it."""


class Uploaded(Stored, frozen=True):
    """A bundle that this stage has put on a volume, or may have. No other file on a volume is ever removed."""

    volume: str
    data_center: str
    key: str
    size: int

    @property
    def place(self) -> tuple[str, str, str]:
        return self.volume, self.data_center, self.key

    @property
    def digest(self) -> str:
        return self.key.rpartition("/")[2].partition(".")[0]


TaskHashes = dict[str, str]
"""The hashes of the values that a task ran with, by field path."""


class HeldWeights(Stored, frozen=True):
    """A set of weights that this stage has claimed on a volume, or may have."""

    volume: str
    data_center: str
    id: str
    text: str
    """Its repositories, commits and sizes."""
    owner: str
    """The name under which this stage claims weights. It is random, because two stacks can have the same name."""
    is_whole: bool = False
    """A fill has ended well, and no removal has begun since."""
    revision: int = 0
    """The number of the latest revision that needs it, or 0."""
    tasks: list[Address] = []
    """The tasks that last ran with it. A task is in no revision."""
    is_due: bool = False
    """The last commit left it unneeded, so even an apply with no changes tries to remove it."""

    @property
    def place(self) -> tuple[str, str]:
        return self.volume, self.id


class Attempt(Stored, frozen=True):
    """A restart, or an apply that failed or was killed. It has no number, and nothing can go back to it."""

    after: int
    """The number of the latest revision at the time, or 0."""
    time: str
    who: str
    status: str
    summary: str
    commit: str | None = None
    vars: dict[str, Any] = {}
    dirty: bool | None = None
    changes: list[Changed] = []
    more: int = 0
    failed: list[str] = []
    """The first few addresses at which it failed."""
    given: dict[str, Given] | None = None
    """What `State.given` would have become if the run had succeeded."""
    author: str | None = None


class Memo(Stored, frozen=True):
    """A cache of the fingerprints of all secrets. It is valid while `together`, one hash of them all, matches."""

    together: str
    fingerprints: list[str]


class State(PartlyCompared, Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Everything that rpctl knows about one stage of one stack."""

    stack: str
    stage: str
    serial: int
    salt: str
    """The name of the state's own salt. It is empty until a command that has an API key creates one."""
    resources: dict[Address, Record]
    account: str | None = None
    """The hashed id of the account, or of the organisation's member, that last wrote the state."""
    organization: str | None = None
    """The hashed id of the organisation. Empty if the account is in none, and None if that is not known."""
    salts: dict[str, Sealed] = {}
    """The encrypted salts by name: the state's own, and those of states that handed records to it."""
    retired: list[Entry] = []
    """Replaced or duplicate objects that await deletion."""
    tasks: list[Entry] = []
    pending: list[Intent] = []
    strays: list[Entry] = []
    """Objects that dropped out of the state when its file went back in time. They are named, and never deleted."""
    former: list[Former] = []
    """Objects that have left the state, so that `cost` can still name them. Each save updates this list."""
    uploads: list[Uploaded] = []
    completed: dict[Address, TaskHashes] = {}
    """The tasks whose last run by an apply succeeded. They do not run again while their values stay the same."""
    weights: list[HeldWeights] = []
    outputs: dict[str, Any] = {}
    history: list[Revision] = []
    attempts: list[Attempt] = []
    running: Attempt | None = None
    """The apply that is running. If a later run finds it here, it was killed, and is added to `attempts`."""
    borrowed: dict[str, str] | None = None
    """The id that each name in an `existing` stood for, by the kind and a hash of the name. None in older formats."""
    memo: Memo | None = None
    file: str | None = None
    """The stem of the stack file. Two files with the same stack name would otherwise share one state unnoticed."""
    origin: Origin | None = None
    """The stack file that last wrote it. None in a state of an earlier format."""
    former_names: list[str] = []
    """The names that the stack had before `state rename`."""
    handed_over: dict[str, str] = {}
    """For each object that was handed to a stack in another place, that stack. It is used if it cannot be read."""
    given: dict[str, Given] | None = None
    """The variables whose value is not the file's. None in older formats, where the history is used instead."""
    past_history: bool = False
    """A destroy, or a run that did not commit, has changed something since the last revision."""

    not_compared = ("former",)

    @classmethod
    def blank(cls, stack: str, stage: str) -> State:
        return cls(stack, stage, 0, "", {})

    def copy(self) -> State:
        return evolve(
            self,
            resources=dict(self.resources),
            retired=list(self.retired),
            tasks=list(self.tasks),
            pending=list(self.pending),
            history=list(self.history),
        )

    def entries(self) -> list[Entry]:
        """Every object that is known to belong to the stack."""
        return [*(Entry(*item) for item in self.resources.items()), *self.retired, *self.tasks]

    def mentioned(self) -> list[Entry]:
        """The entries, and the records of unfinished writes. A create that got no answer has an empty id."""
        return [*self.entries(), *(Entry(intent.address, intent.record) for intent in self.pending)]

    def drop(self, ids: set[str]) -> None:
        self.resources = {address: record for address, record in self.resources.items() if record.id not in ids}
        self.retired = [entry for entry in self.retired if entry.record.id not in ids]
        self.tasks = [entry for entry in self.tasks if entry.record.id not in ids]

    @property
    def last_apply(self) -> Revision | None:
        """The last apply or rollback that succeeded. An import deploys nothing."""
        return next((revision for revision in reversed(self.history) if not revision.is_import), None)

    @property
    def last_number(self) -> int:
        """The number of the latest revision, or 0."""
        return self.history[-1].number if self.history else 0

    @property
    def is_unfinished(self) -> bool:
        return any(intent.action != "watch" for intent in self.pending)

    @property
    def is_empty(self) -> bool:
        return not (self.resources or self.retired or self.tasks or self.is_unfinished)
