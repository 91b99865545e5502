"""The core of every kind: its fields, and how to read and write its objects."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import filterfalse
from typing import Any, ClassVar

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.field_types.names import as_sent, without_suffix
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues, LiveValues, Values, ValueType
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._structs import HiddenFields

_MALFORMED = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError)
"""The errors that reading a value of an unexpected type can raise."""
_SCALARS = frozenset({str, int, bool, type(None)})


class Effect(StrEnum):
    ROLLS_WORKERS = "rolls-workers"
    RESTARTS_POD = "restarts-pod"
    LOSES_DATA = "loses-data"
    NEW_URL = "new-url"
    ONE_WAY = "one-way"


class Live(HiddenFields, Struct, frozen=True):
    """An object as Runpod reported it."""

    id: str
    values: LiveValues
    raw: Json
    is_understood: bool = True
    """False if a field has a type that rpctl cannot read. Only its id and name are known then."""

    @property
    def name(self) -> str:
        return str(self.raw.get("name") or "")


class ResourceContext(Struct, frozen=True):
    catalog: Catalog
    linked: Mapping[str, Mapping[str, Values]]
    """The values of the linked resources, by link field and then by address."""


def dig(raw: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw


@lru_cache(maxsize=4096, typed=True)
def _from_scalar(value_type: ValueType, value: str | int | None) -> Any:
    """Most fields have the same few values in all objects. Those objects share the result, so nothing may change it."""
    return value_type.from_wire(value)


def put(body: Json, dotted: str, value: Any) -> None:
    *parents, last = dotted.split(".")
    for key in parents:
        body = body.setdefault(key, {})
    body[last] = value


class Kind:
    """A type of Runpod object. The schema, the loader, the diff, the apply and the import are all driven by it.

    This core is enough for a plain collection with create, read, update and delete. A kind that does more
    also inherits from the classes in `capabilities.py`.
    """

    name: ClassVar[str]
    doc: ClassVar[str]
    collection: ClassVar[str]
    list_key: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    varying_defaults: ClassVar[tuple[str, ...]] = ()
    """The paths whose default depends on other values."""
    has_get: ClassVar[bool] = True
    """False if Runpod only lists these objects and cannot be asked for one by its id."""

    @cached_property
    def by_path(self) -> dict[str, Field]:
        return {spec.path: spec for spec in self.fields}

    @cached_property
    def sent_fields(self) -> list[Field]:
        """The fields that are sent to Runpod, except tables such as `env`."""
        return [spec for spec in self.fields if not spec.local and not spec.keys]

    @cached_property
    def plain_paths(self) -> frozenset[str]:
        """The fields for which Runpod reports what was last written, so that equal values mean no change."""
        return frozenset(spec.path for spec in self.sent_fields if spec.readable and not spec.shows_after_restart)

    def field(self, path: str) -> Field:
        """The field of a path. A key of a table such as `env` has the field of that table."""
        if spec := self.by_path.get(path):
            return spec
        if not (spec := self.by_path[path.partition(".")[0]]).keys:
            raise KeyError(path)
        return spec

    def is_key(self, path: str) -> bool:
        """Whether the path is a key of a table such as `env`."""
        spec = None if path in self.by_path else self.by_path.get(path.partition(".")[0])
        return spec is not None and spec.keys is not None

    @cached_property
    def _sent_paths(self) -> list[str]:
        return [spec.path for spec in self.sent_fields]

    def paths(self, *maps: Mapping[str, Any]) -> Sequence[str]:
        """Every field that is sent, in the order declared, followed by the user's own keys in the given maps."""
        given: set[str] = set().union(*maps)
        return self._sent_paths + sorted(filter(self.is_key, given.difference(self.by_path)))

    def sends_all(self, paths: Iterable[str]) -> bool:
        """Whether each path is a field that is sent, or a key of a table such as `env`."""
        return all(map(self.is_key, filterfalse(self._sent_paths.__contains__, paths)))

    # What a stack means

    def default(self, path: str, values: Values) -> Any:
        return self.field(path).default

    def with_defaults(self, values: Values) -> Values:
        filled = {path: value for path, value in values.items() if value is not None}
        for path in filterfalse(filled.__contains__, self._defaults):
            value = self.default(path, filled) if path in self.varying_defaults else self._defaults[path]
            if value is not None:
                filled[path] = value
        return filled

    @cached_property
    def _defaults(self) -> Values:
        """The fields that have a default. This is cached, because a plan fills in defaults three times per resource."""
        defaults = {spec.path: spec.default for spec in self.sent_fields}
        return {path: value for path, value in defaults.items() if value is not None or path in self.varying_defaults}

    def validate(self, values: Values) -> Iterable[Finding]:
        """Check the rules that span fields. Every command that loads resources runs this, offline.

        `values` includes the template's fields, the defaults and the local fields. A rule that a working, deployed
        object could break belongs in `refuse_writing`, so that it does not block unrelated changes.
        """
        return ()

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        """Check the offline rules that apply only when a field is written, or when a check would run.

        A plan reports a finding when it writes the finding's path or a field that it involves. `validate` shows
        them all as warnings. `values` has the local fields too.
        """
        return ()

    def interpret(self, values: Values) -> Values:
        """Adjust values whose meaning depends on other fields, once the template and the references are resolved."""
        return values

    def name_of(self, values: Values) -> str | None:
        """Return the object's name. A kind with no `name` field returns another identifier."""
        return values.get(NAME.path)

    def name_key(self, name: str) -> str:
        """Return a key for comparing names. Two names with the same key count as the same name."""
        return without_suffix(as_sent(name))

    def replaces(self, path: str, desired: DesiredValues, live: LiveValues) -> bool:
        return self.field(path).replaces

    # Reading

    def read(self, raw: Json) -> Values:
        values: Values = {}
        for path, wire, value_type in self._read_fields:
            value = dig(raw, wire) if "." in wire else raw.get(wire)
            values[path] = _from_scalar(value_type, value) if type(value) in _SCALARS else value_type.from_wire(value)
        return values

    @cached_property
    def _read_fields(self) -> list[tuple[str, str, ValueType]]:
        return [(spec.path, spec.wire, spec.type) for spec in self.sent_fields if spec.wire and spec.readable]

    def observe(self, raw: Json) -> Live:
        """Read an object. A field of the wrong type never raises, because the object may not belong to this stack."""
        try:
            values = self.with_defaults(self.read(raw))
        except _MALFORMED:
            return Live(str(raw["id"]), LiveValues({}), raw, is_understood=False)
        return Live(str(raw["id"]), LiveValues(values), raw)

    def is_partial(self, live: Live) -> bool:
        """Whether the answer to a write lacks something that a read may show."""
        return False

    def list(self, api: Api) -> list[Live]:
        listed = api.listing(self.collection, self.list_key)
        return [self.observe(raw) for raw in listed if isinstance(raw, dict) and raw.get("id")]

    def get(self, api: Api, id: str) -> Live | None:
        """Return the object, or None if it is gone. Unlike `list`, this raises if the object cannot be understood."""
        if self.has_get:
            raw = api.find(item_path(self.collection, id))
            live = None if raw is None else self.observe(raw | {"id": raw.get("id") or id})
        else:
            live = next((live for live in self.list(api) if live.id == id), None)
        if live and not live.is_understood:
            raise not_understood(self, live)
        return live

    # Writing

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        """The JSON that sets `paths`; for a create `live` is None. `values` is the whole object as it should be."""
        body: Json = {}
        for spec in self.sent_fields:
            if spec.wire and spec.path in paths:
                put(body, spec.wire, spec.type.to_wire(values.get(spec.path)))
        return body

    def create(self, api: Api, body: Json) -> Json | None:
        return api.send("POST", self.collection, body)

    def update(self, api: Api, live: Live, values: Values, paths: Collection[str]) -> Json | None:
        return api.send("PATCH", item_path(self.collection, live.id), self.body(values, paths, live))

    def delete(self, api: Api, id: str) -> None:
        """Only `_apply/deleting.py` calls this, and it needs a permit from the delete gate."""
        api.send("DELETE", item_path(self.collection, id))


def not_understood(kind: Kind, live: Live) -> ApiError:
    return ApiError(
        f"Runpod describes the {kind.name} {live.id} in a form that this rpctl cannot read",
        f"Try again, or upgrade rpctl. {advice.quoted('doctor', '--json')} gives a report to attach to a bug.",
    )
