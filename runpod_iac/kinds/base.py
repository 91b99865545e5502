"""What a kind declares. The schema, the diff, the apply and the reference all derive from this."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from attrs import field, frozen

from runpod_iac.api.catalog import Catalog
from runpod_iac.api.client import Api, Json, item_path
from runpod_iac.api.errors import ApiError
from runpod_iac.kinds.values import Text, Values, ValueType

ENV = "env."
RELEASE_SECONDS = 20
"""How long a deleted workload may go on holding what it used."""


class Effect(StrEnum):
    ROLLS_WORKERS = "rolls-workers"
    RESTARTS_POD = "restarts-pod"
    LOSES_DATA = "loses-data"
    NEW_URL = "new-url"
    ONE_WAY = "one-way"


@frozen
class Field:
    path: str
    type: ValueType
    doc: str
    wire: str = ""
    """The dotted path in Runpod's JSON. Empty when the kind maps the field itself."""
    default: Any = None
    required: bool = False
    replaces: bool = False
    disturbs: bool = False
    """A change rolls workers or restarts the pod."""
    chosen: bool = False
    """Runpod chooses it when omitted, so it is managed only while declared."""
    clearable: bool = True
    grows_only: bool = False
    readable: bool = True
    secret: bool = False
    """It must come from the environment or a file."""
    link: str = ""
    """The kind whose keys it holds."""
    identifies: bool = False
    """It helps to recognise the object of a create whose answer was lost."""
    volatile: bool = False
    """It can move with nobody writing it."""
    after_create: bool = False
    """A create cannot set it, so an update follows."""
    local: bool = False
    """It steers rpctl and is never sent."""

    @property
    def only_while_declared(self) -> bool:
        return self.chosen or self.path == "env"


@frozen
class Live:
    """An object as Runpod reported it."""

    id: str
    values: Values
    raw: Json = field(repr=False)

    @property
    def name(self) -> str:
        return str(self.raw.get("name") or "")


class Finding(NamedTuple):
    path: str
    message: str
    remedy: str = ""
    is_warning: bool = False


class Surroundings(NamedTuple):
    catalog: Catalog
    linked: Mapping[str, Mapping[str, Values]]
    """By link field and then by key, the values of the resources that are linked to."""


class Cost(NamedTuple):
    """USD. `priced` is false when the catalog lacks a price that was needed."""

    hourly_min: float = 0
    hourly_max: float = 0
    monthly_storage: float = 0
    priced: bool = True


_SUFFIX = re.compile(r"(?<=.)(--[0-9a-f]{6})+\Z", re.DOTALL)


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def with_fresh_suffix(name: str) -> str:
    return f"{without_suffix(name)}--{secrets.token_hex(3)}"


class Name(Text):
    def __init__(self) -> None:
        super().__init__()
        self.is_text = False

    def live_form(self, value: Any) -> Any:
        return without_suffix(value.strip())

    def loose_form(self, value: Any) -> Any:
        # Runpod used to add " -fb" to the name of an endpoint with FlashBoot.
        return self.live_form(value.removesuffix(" -fb")).casefold()


NAME = Field("name", Name(), "The name on Runpod. Default `STACK-KEY`, or `STACK-STAGE-KEY` in a stage.", "name")


def dig(raw: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw


def put(body: Json, dotted: str, value: Any) -> None:
    *parents, last = dotted.split(".")
    for key in parents:
        body = body.setdefault(key, {})
    body[last] = value


class Kind:
    name: ClassVar[str]
    doc: ClassVar[str]
    collection: ClassVar[str]
    list_key: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    attributes: ClassVar[tuple[str, ...]] = ()
    """What `${KIND.KEY.x}` can read, beside `id` and `name`."""
    product: ClassVar[str] = ""
    """What the catalog calls its compute, if it has any."""
    needs_catalog: ClassVar[bool] = False
    disturbance: ClassVar[Effect | None] = None
    has_url: ClassVar[bool] = False
    has_get: ClassVar[bool] = True
    unique_names: ClassVar[bool] = False
    takes_suffix: ClassVar[bool] = True
    name_outlives_it: ClassVar[bool] = False
    is_copied: ClassVar[bool] = False
    """Its users take a copy of its fields, and then work without it."""
    is_awaited: ClassVar[bool] = False
    is_transient: ClassVar[bool] = False
    """`apply` never creates it."""
    survives_rollback: ClassVar[bool] = False
    scaled_to_zero: ClassVar[Mapping[str, int]] = {}
    """The values that free all of its worker quota."""

    @cached_property
    def by_path(self) -> dict[str, Field]:
        return {spec.path: spec for spec in self.fields}

    @cached_property
    def sent_fields(self) -> list[Field]:
        return [spec for spec in self.fields if not spec.local and spec.path != "env"]

    def field(self, path: str) -> Field:
        return self.by_path["env" if path.startswith(ENV) else path]

    def paths(self, *maps: Mapping[str, Any]) -> Sequence[str]:
        """Every field that is sent, in the order declared, with the env keys of the given maps last."""
        env = {path for values in maps for path in values if path.startswith(ENV)}
        return [*(spec.path for spec in self.sent_fields), *sorted(env)]

    # What a stack may say

    def default(self, path: str, values: Values) -> Any:
        return self.field(path).default

    def with_defaults(self, values: Values) -> Values:
        filled = {path: value for path, value in values.items() if value is not None}
        for spec in self.sent_fields:
            if spec.path not in filled and (default := self.default(spec.path, filled)) is not None:
                filled[spec.path] = default
        return filled

    def name_of(self, values: Values) -> str | None:
        """A kind that has no `name` field gives what stands in for one."""
        return values.get("name")

    def takes_template(self, template: Values) -> bool:
        return False

    def inherits(self, path: str, own: Values) -> bool:
        """Whether this field of a template applies."""
        return path != "name" and (path in self.by_path or path.startswith(ENV))

    def validate(self, values: Values) -> Iterable[Finding]:
        """Rules that span fields, offline. `values` has the template and the defaults, and local fields too."""
        return ()

    def is_public(self, values: Values) -> bool:
        return False

    def provides(self, values: Values) -> Iterable[str]:
        """Tokens by which other resources come to depend on this one without a link."""
        return ()

    def wants(self, values: Values) -> Iterable[str]:
        return ()

    # What a plan needs to know

    def name_key(self, name: str) -> str:
        """Names with the same key are the same name."""
        return without_suffix(name.strip().removesuffix(" -fb"))

    def resolve(self, values: Values, around: Surroundings) -> Values:
        """Fill in what follows from the catalog and from linked resources."""
        return values

    def preflight(self, values: Values, changed: Collection[str], around: Surroundings) -> Iterable[Finding]:
        """What can be known to go wrong with a write of the `changed` fields."""
        return ()

    def follows(self, path: str, desired: Values, live: Values) -> str | None:
        """The field that a difference in this one comes from. Ignoring that one ignores this too."""
        return None

    def refusals(self, paths: Collection[str], desired: Values, live: Values) -> Iterable[Finding]:
        """Why Runpod would refuse an update of these fields."""
        for path in paths:
            wanted, now = desired.get(path), live.get(path)
            if self.field(path).grows_only and isinstance(wanted, int) and now and wanted < now:
                yield Finding(
                    path,
                    f"`{path}` cannot shrink: it has {now} GB and the stack asks for {wanted}",
                    f"Set it to {now} or more, or declare a new one and copy the data.",
                )

    def replaces(self, path: str, desired: Values, live: Values) -> bool:
        return self.field(path).replaces

    def effects(self, paths: Collection[str], desired: Values, live: Values) -> set[Effect]:
        """What an update of these fields disturbs."""
        effects = {self.disturbance} if self.disturbance and any(self.field(p).disturbs for p in paths) else set()
        if not all(self.is_reversible(path, live.get(path)) for path in paths):
            effects.add(Effect.ONE_WAY)
        return effects

    def is_reversible(self, path: str, before: Any) -> bool:
        spec = self.field(path)
        return spec.readable and not spec.grows_only and (spec.clearable or before is not None)

    def explain(self, path: str, desired: Any, live: Any, drifted: bool) -> str | None:
        """A note for the plan about a change to this field."""
        return None

    def holds_data(self, values: Values) -> bool:
        return False

    def workers(self, values: Values) -> int:
        """How much of the account's worker quota it takes."""
        return 0

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        return Cost()

    def foresee(self, attribute: str, values: Values) -> str | None:
        """An attribute that follows from the desired values alone."""
        return None

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        return self.foresee(attribute, live.values)

    # Reading

    def read(self, raw: Json) -> Values:
        return {
            spec.path: spec.type.from_wire(dig(raw, spec.wire))
            for spec in self.sent_fields
            if spec.wire and spec.readable
        }

    def observe(self, raw: Json) -> Live:
        return Live(str(raw["id"]), self.with_defaults(self.read(raw)), raw)

    def is_partial(self, live: Live) -> bool:
        """Whether the answer to a write lacks something that a read may show."""
        return False

    def is_gone(self, raw: Json) -> bool:
        return False

    def list(self, api: Api) -> list[Live]:
        return [self.observe(raw) for raw in api.listing(self.collection, self.list_key) if not self.is_gone(raw)]

    def get(self, api: Api, id: str) -> Live | None:
        if not self.has_get:
            return next((live for live in self.list(api) if live.id == id), None)
        raw = api.find(item_path(self.collection, id))
        return None if raw is None or self.is_gone(raw) else self.observe(raw)

    def inspect(self, api: Api, live: Live) -> Values:
        """Fields that a listing does not show but that an import can work out."""
        return {}

    # Writing

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        """The JSON that sets `paths`; for a create `live` is None. `values` is the whole object as it should be."""
        body: Json = {}
        for spec in self.sent_fields:
            if spec.wire and spec.path in paths:
                put(body, spec.wire, spec.type.to_wire(values.get(spec.path)))
        return body

    def create_bodies(self, values: Values) -> Iterator[tuple[str, Json]]:
        """What to send, and after it what to try when stock is out, each with words for the error."""
        yield "", self.body(values, {path for path in values if not self.field(path).after_create}, None)

    def is_out_of_stock(self, error: ApiError) -> bool:
        return False

    def is_name_taken(self, error: ApiError) -> bool:
        """Whether a create or a rename would succeed with a suffix."""
        return False

    def create(self, api: Api, body: Json) -> Json | None:
        return api.send("POST", self.collection, body)

    def writes(self, paths: Collection[str], values: Values) -> Iterable[Collection[str]]:
        """The fields of an update, grouped by the request that sets them, in order."""
        return [paths]

    def update(self, api: Api, live: Live, values: Values, paths: Collection[str]) -> Json | None:
        return api.send("PATCH", item_path(self.collection, live.id), self.body(values, paths, live))

    def delete(self, api: Api, id: str) -> None:
        api.send("DELETE", item_path(self.collection, id))

    def delete_patience(self, error: ApiError, age: float | None) -> float:
        """For how many seconds a refused delete is worth trying again."""
        return 0

    # After a write

    def not_ready(self, live: Live, values: Values) -> str | None:
        """What it is still doing, or None once it is ready. Raises RpctlError if it never will be."""
        return None

    def has_stalled(self, live: Live) -> bool:
        """Whether it is doing nothing, so that a long wait is of no use."""
        return False

    def is_broken(self, live: Live) -> bool:
        return False

    def can_check(self, values: Values) -> bool:
        return True

    def check(self, api: Api, live: Live, before: Live | None, check: Json) -> None:
        """Raise RpctlError unless the release passes. `before` is None for a new object."""
        raise NotImplementedError

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        return ()
