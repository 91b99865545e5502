"""The result of a load: a stack with its stage, variables and secrets resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, field

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.images import Pin
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DeclaredValues, Values, ValueType
from runpod_iac._kinds.schema.capabilities import RunsImage, TakesTemplate
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._redaction import Redactor, passwords
from runpod_iac._stack.read.sources import KeyPath, Sources
from runpod_iac._stack.var_values import is_same
from runpod_iac._structs import HiddenFields, PartlyCompared

DEFAULT_STAGE = "default"


class Unknown(Enum):
    """Stands for a value that only the apply can supply."""

    UNKNOWN = "(known after apply)"


UNKNOWN = Unknown.UNKNOWN


class Ref(Struct, frozen=True):
    """`${KIND.KEY.ATTRIBUTE}`. A link is a reference to an `id`.

    The attribute is empty in `${KIND.KEY}`, which passes a link on until it reaches a link field.
    """

    address: Address
    attribute: str


class SecretText(HiddenFields, PartlyCompared, Struct, frozen=True):
    """Text from the environment or a file."""

    text: str
    source: str
    """`env.X` or `file:PATH`."""

    not_compared = ("source",)


class Pieces(Struct, frozen=True):
    """A string with secrets or references to resources in it."""

    parts: tuple[str | SecretText | Ref, ...]


Lookup = Callable[[Ref], str | None]


def parts_in(raw: Any) -> Iterator[SecretText | Ref]:
    if isinstance(raw, Pieces):
        yield from (part for part in raw.parts if not isinstance(part, str))
    elif isinstance(raw, dict | list):
        for item in [*raw, *raw.values()] if isinstance(raw, dict) else raw:
            yield from parts_in(item)


def map_pieces(raw: Any, convert: Callable[[Pieces], Any]) -> Any:
    if isinstance(raw, Pieces):
        return convert(raw)
    if isinstance(raw, dict):
        return {map_pieces(key, convert): map_pieces(value, convert) for key, value in raw.items()}
    return [map_pieces(item, convert) for item in raw] if isinstance(raw, list) else raw


def render(raw: Any, lookup: Lookup) -> Any:
    """Fill in secrets and references and return plain TOML data, or UNKNOWN if a reference has no value yet."""
    found = {part: lookup(part) for part in parts_in(raw) if isinstance(part, Ref)}
    if None in found.values():
        return UNKNOWN

    def text_of(part: str | SecretText | Ref) -> str:
        return part if isinstance(part, str) else part.text if isinstance(part, SecretText) else found[part] or ""

    return map_pieces(raw, lambda pieces: "".join(map(text_of, pieces.parts)))


class Deferred(HiddenFields, Struct, frozen=True):
    """A value that refers to other resources, and is parsed once they are known."""

    raw: Any
    type: ValueType
    sample: Any
    """The value with a placeholder for each reference, which is enough for checks that need no account."""

    def bind(self, lookup: Lookup) -> Any:
        raw = render(self.raw, lookup)
        return UNKNOWN if raw is UNKNOWN else self.type.parse(raw)


def bind(values: Values, lookup: Lookup) -> Values:
    bound = {path: value.bind(lookup) if isinstance(value, Deferred) else value for path, value in values.items()}
    return {path: value for path, value in bound.items() if value is not None}


def deferred_in(values: Values) -> dict[str, Deferred]:
    """The values that refer to other resources."""
    return {path: value for path, value in values.items() if type(value) is Deferred}


def samples(values: Values) -> Values:
    return values | {path: value.sample for path, value in values.items() if type(value) is Deferred}


def covers(patterns: tuple[str, ...], path: str) -> bool:
    """Whether a list such as `ignore` names this field or the table that contains the field."""
    return bool(patterns) and (path in patterns or path.partition(".")[0] in patterns)


class Resource(HiddenFields, Struct):
    """One resource as the stack declares it, with its stage, `extends`, template and variables resolved."""

    address: Address
    kind: Kind
    sources: Sources
    tables: list[KeyPath]
    """The tables in which its fields may have been written, with the highest priority first."""
    values: DeclaredValues = field(default_factory=lambda: DeclaredValues({}))
    options: Values = {}
    """The local fields, such as `check`."""
    expanded: dict[str, Any] = {}
    """Each declared field with its variables resolved and its secrets still references, for `flatten`."""
    secret_paths: dict[str, set[str]] = {}
    """The fields that are built from secrets, each with its sources."""
    unresolved_paths: set[str] = set()
    """Fields whose value is not known: it was refused, or needs an unset secret or variable that is not required."""
    defaulted: set[str] = set()
    """Fields that no table declares, and that have the kind's default."""
    fallback_paths: set[str] = set()
    """Fields that lack a value because X is not set: `${env.X:-}`, or a credential with `${env.X:-literal}`."""
    write_findings: list[Finding] = []
    """Errors and warnings that count only when a plan writes their field."""
    links: dict[str, list[Address]] = {}
    needs: set[Address] = set()
    """The resources that come before it, including those that its tasks need. It never holds a task."""
    tasks: frozenset[Address] = frozenset()
    """The tasks that it depends on directly."""
    needs_of_tasks: frozenset[Address] = frozenset()
    """The part of `needs` that is there only because of those tasks."""
    former_addresses: list[Address] = []
    has_default_name: bool = True
    existing: str | None = None
    protect: bool | None = None
    protect_may_differ: bool = False
    """Whether `protect` was computed for this instance, so that other instances of the table may differ."""
    ignore: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()
    prune_env: bool = False
    delete_first: bool = False
    pin: Pin | None = None
    """The digest of its image. The loader contacts no registry, so this is set afterwards."""
    has_problems: bool = False
    """Whether something is wrong with it, even if the problem was reported for another resource."""

    @property
    def template(self) -> Address | None:
        linked = self.links.get(self.kind.template_field.path) if isinstance(self.kind, TakesTemplate) else None
        return linked[0] if linked else None

    @property
    def is_pinned(self) -> bool:
        return bool(self.options) and isinstance(self.kind, RunsImage) and self.kind.is_pinned(self.options)

    @property
    def is_existing(self) -> bool:
        """Whether the resource is declared `existing`, even if the value of that key is not known."""
        return bool(self.existing) or "existing" in self.unresolved_paths

    def problem(self, path: str, message: str, remedy: str = "", inside: KeyPath = ()) -> Problem:
        """Return a problem located at a field. `inside` is the further path to a list item or a key within it."""
        file, line = self.sources.locate(self.tables, (*(path.split(".", 1) if path else ()), *inside))
        return Problem(message, self.sources.with_caller(remedy), self.address, file, line)

    def report(self, finding: Finding) -> Problem:
        return self.problem(finding.path, finding.message, finding.remedy)


class Move(Struct, frozen=True):
    """A line of `[moved]`."""

    old: Address
    new: Address
    problem: Callable[[str, str], Problem]
    """Builds a problem, located at this line, from a message and a remedy."""


class SavedModule(NamedTuple):
    """A module's file, as a snapshot keeps it."""

    name: str
    document: dict[str, Any]


class Remote(Struct, frozen=True):
    """A `[remote.KEY]` table: one stage of another stack, whose state is only ever read."""

    key: str
    place: str | None
    """Where its state is, as the table says it. None means the place of this stack's own state."""
    stack: str
    stage: str


class Recalled(NamedTuple):
    """The value that an earlier apply gave to a remembered variable."""

    value: Any
    stage: str
    revision: int
    is_default: bool = False
    """The value comes from another stage, where it was the file's default."""


class Origin(Enum):
    """Where a variable's value came from."""

    GIVEN = auto()
    """--var, RPCTL_VAR_x or the Python API."""
    PROMOTED = auto()
    REMEMBERED = auto()
    FILE = auto()


class Var(Struct, frozen=True):
    """One variable of the stack file. Its values are plain data."""

    value: Any
    origin: Origin
    written: Any
    """Its default for this stage, as the file spells it."""
    default: Any
    """The expanded default when no variable is given, as far as the file alone determines it."""
    is_set_by_stage: bool = False
    restates_default: bool = False
    """The value came from outside the file, but equals the default."""

    @property
    def is_blank_list(self) -> bool:
        return self.origin == Origin.GIVEN and isinstance(self.written, list) and not self.value.strip()

    def has_default(self, value: Any) -> bool:
        return is_same(value, self.written) or is_same(value, self.default)


Effects = dict[Address, set[str]]
"""The fields of each resource that depend on a variable. An empty set means the whole resource."""


class Snapshot(Struct, frozen=True):
    """Everything that is needed to load the same stack again. It holds references to secrets, never their values."""

    document: dict[str, Any]
    vars: dict[str, str]
    """The variables that were set from outside the file."""
    modules: dict[str, SavedModule] = {}
    """The module files, by the path that their `source` resolved to, relative to the stack file."""
    recalled: dict[str, Recalled] | None = None
    """The variables that were taken from an earlier apply. With None, a load looks them up."""
    remotes: dict[str, dict[str, Any]] = {}
    """The outputs of other stacks that were used, by the key of their `[remote]` table."""

    @property
    def outside(self) -> set[str]:
        """The variables whose value came from outside the file."""
        return {*self.vars, *(self.recalled or ())}


class Stack(HiddenFields, PartlyCompared, Struct):
    """One stage of a stack, ready to be planned."""

    name: str
    stage: str
    path: Path
    snapshot: Snapshot
    files: list[Path]
    """Every file that was read. A change to any of them could change the stack."""
    stages: list[str]
    is_revision: bool = False
    requires_stage: bool = False
    state: str | None = None
    max_hourly_cost: float | None = None
    policy: dict[str, Any] = {}
    """The rules of `[policy]` that are in force, by key."""
    resources: dict[Address, Resource] = {}
    """Ordered so that each resource comes after the resources that it needs."""
    tasks: dict[Address, Resource] = {}
    """Ordered so that each task comes after the tasks that it depends on."""
    disabled: dict[Address, Resource] = {}
    """The tables that are switched off. Only their `protect` and `existing` are read, for the delete gate."""
    protected: set[Address] = set()
    """The tables that say `protect = true` but declare no resource in this load. The delete gate reads them."""
    is_unresolved: Callable[[Address], bool] = lambda address: False
    """Whether the files may declare this address in a table or module that this load could not expand."""
    moves: list[Move] = []
    outputs: dict[str, Any] = {}
    vars: Mapping[str, Any] = {}
    variables: Mapping[str, Var] = {}
    """The variables of `vars`, each with its origin and its default."""
    variable_effects: Mapping[str, Effects] = {}
    """The fields affected by each variable whose value differs from the last apply although nobody changed it."""
    promoted_from: str | None = None
    """The stage that --vars-from names."""
    remember: list[str] = []
    secrets: dict[str, str] = {}
    """The value of each `env.X` or `file:PATH` that was used."""
    credentials: list[str] = []
    """Credentials written in clear in the files or variables. Only a command that deploys nothing accepts them."""
    state_places: list[str] = []
    """Every place that the file names for the state of any stage, where it is written without references."""
    remotes: list[Remote] = []
    """The other stacks that the file names, whether or not anything refers to their outputs."""
    warnings: list[Problem] = []
    problems: list[Problem] = []
    """The problems with resources, for a command that does not need the resources."""

    not_compared = ("is_unresolved",)

    @property
    def needed_tasks(self) -> dict[Address, Resource]:
        """The tasks that a resource depends on, directly or through other tasks. Only these run in an apply."""
        if not self.tasks:
            return {}
        needed = {task for each in self.resources.values() if not each.is_existing for task in each.tasks}
        for address, task in reversed(self.tasks.items()):
            needed.update(task.tasks if address in needed else ())
        return {address: task for address, task in self.tasks.items() if address in needed}

    @property
    def applied(self) -> dict[Address, Resource]:
        """Everything that an apply acts on: the resources, and then the tasks that they depend on."""
        return self.resources | self.needed_tasks if self.tasks else self.resources

    @property
    def has_pins(self) -> bool:
        return any(each.is_pinned for each in [*self.resources.values(), *self.tasks.values()])

    @property
    def redact(self) -> Redactor:
        uses = (
            passwords.Use(path, each.values.get(path, each.options.get(path)), sources, each.kind.field(path).secret)
            for each in [*self.resources.values(), *self.tasks.values()]
            for path, sources in each.secret_paths.items()
            if path in each.values or path in each.options
        )
        return Redactor([*passwords.marked(self.secrets, uses), *self.credentials])


def redacted(problems: list[Problem], redact: Redactor) -> list[Problem]:
    if not problems:
        return []
    mask = redact.in_own_text
    return [problem._replace(message=mask(problem.message), remedy=mask(problem.remedy)) for problem in problems]
