"""The state document: what was applied, and what is unfinished. It holds hashes and never a field's value."""

from __future__ import annotations

import hashlib
import json
import secrets
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from attrs import define, evolve, field, frozen
from cattrs import BaseValidationError, Converter, transform_error

from runpod_iac._errors import StateError
from runpod_iac._kinds import KINDS
from runpod_iac._state.store import Store

FORMAT_VERSION = 1

T = TypeVar("T")


class Hashes(NamedTuple):
    """Of what was applied, and of what Runpod showed right after. Empty stands for absent or the default."""

    applied: str = ""
    live: str = ""


@frozen
class Record:
    id: str
    name: str
    fields: dict[str, Hashes] = field(factory=dict)
    """The `env.` paths in here are the env keys that the stack owns."""
    dependencies: list[str] = field(factory=list)
    protect: bool | None = None
    """None leaves it to whether the object holds data by then."""
    created: int | None = None
    unverified: bool = False
    """It has not been seen to start, or its check has not passed."""
    restore: dict[str, int] = field(factory=dict)
    """Values that a restart has lowered and not yet put back."""

    @property
    def config_hash(self) -> str:
        applied = sorted((path, hashes.applied) for path, hashes in self.fields.items() if hashes.applied)
        return hashlib.sha256(json.dumps(applied).encode()).hexdigest()[:16]


@frozen
class Entry:
    address: str
    record: Record


@frozen
class Intent:
    """A write that may have gone out, or may have been put back since. `record` is what it would lead to."""

    action: Literal["create", "update", "delete", "twin"]
    """`twin` watches for a second object, after a create that was sent twice."""
    address: str
    record: Record
    prior_ids: list[str] = field(factory=list)
    """The objects that already bore the name."""
    likeness: dict[str, str] = field(factory=dict)
    """Hashes by which the new object is told from a stranger's of the same name."""
    resent: bool = False


@frozen
class Revision:
    number: int
    time: str
    who: str
    summary: str
    config: str
    """The name under which the store keeps its desired config."""
    commit: str | None = None
    vars: dict[str, Any] = field(factory=dict)
    given_vars: list[str] = field(factory=list)
    """The variables that were set from outside the file."""
    moves: dict[str, str] = field(factory=dict)
    """The new address of each that it moved."""
    adopted: list[str] = field(factory=list)
    """What it is the first to hold of the objects that rpctl did not create."""


@frozen
class Memo:
    """The fingerprints of all the stack's secrets, which hold for as long as the one of them together does."""

    together: str
    fingerprints: list[str]


@define
class State:
    stack: str
    stage: str
    serial: int
    salt: str
    resources: dict[str, Record]
    account: str | None = None
    retired: list[Entry] = field(factory=list)
    """Replaced or surplus objects that await deletion."""
    tasks: list[Entry] = field(factory=list)
    pending: list[Intent] = field(factory=list)
    outputs: dict[str, Any] = field(factory=dict)
    history: list[Revision] = field(factory=list)
    memo: Memo | None = None
    file: str | None = None
    """The stem of the stack file, since on S3 two files with one stack name would share this state."""
    past_history: bool = False
    """A destroy, or a run that did not commit, has changed something since the last revision."""

    @classmethod
    def blank(cls, stack: str, stage: str) -> State:
        return cls(stack, stage, 0, secrets.token_hex(16), {})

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

    @property
    def is_unfinished(self) -> bool:
        return any(intent.action != "twin" for intent in self.pending)

    @property
    def is_empty(self) -> bool:
        return not (self.resources or self.retired or self.tasks or self.is_unfinished)


def _exactly(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}")
    return value


@cache
def converter() -> Converter:
    """Strict: left to itself, cattrs turns "false" into true and drops keys that it does not know."""
    strict = Converter(forbid_extra_keys=True, omit_if_default=True)
    for scalar in (str, int, bool):
        strict.register_structure_hook(scalar, _exactly)
    strict.register_structure_hook(Hashes, lambda text, _: Hashes(*(_exactly(text, str).split("/") * 2)[:2]))
    strict.register_unstructure_hook(Hashes, lambda pair: pair.applied if pair.applied == pair.live else "/".join(pair))
    return strict


def encode(model: object, version: int) -> bytes:
    document = converter().unstructure(model) | {"format_version": version}
    if isinstance(model, State):
        for address, record in model.resources.items():
            document["resources"][address]["config_hash"] = record.config_hash
    return (json.dumps(document, indent=1, sort_keys=True) + "\n").encode()


def decode(data: bytes, model: type[T], version: int, what: str, if_damaged: str) -> T:
    try:
        document = json.loads(data)
        found = _exactly(document.pop("format_version"), int)
        if found > version:
            raise StateError(
                f"{what} has format {found}, and this rpctl knows formats up to {version}.",
                "A newer rpctl wrote it. Upgrade rpctl; the file was left as it is.",
            )
        for record in document["resources"].values() if model is State else ():
            record.pop("config_hash", None)
        return converter().structure(document, model)
    except BaseValidationError as error:
        reason = transform_error(error)[0]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = str(error) if isinstance(error, ValueError) else "it is not in rpctl's format"
    raise StateError(f"{what} is damaged: {reason}.", if_damaged)


def parse_state(data: bytes, store: Store) -> State:
    what = f"The state {store.location}"
    remedy = (
        f"It was left as it is. Copy {store.backup_location} over it, "
        "or move it away and rebuild it with `rpctl apply --adopt`."
    )
    state = decode(data, State, FORMAT_VERSION, what, remedy)
    for entry in [*state.entries(), *(Entry(intent.address, intent.record) for intent in state.pending)]:
        kind = KINDS.get(entry.address.partition(".")[0])
        if not kind or not entry.record.fields.keys() <= {*kind.paths(entry.record.fields)}:
            raise StateError(f"{what} holds {entry.address} in a form that this rpctl does not know.", "Upgrade rpctl.")
    return state
