"""What some kinds can do beyond the core. A kind inherits the capabilities that it has.

The layers above ask with `isinstance`, or through the functions at the end, which answer for any kind.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues, LiveValues, Values
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Effect, Kind, Live, Surroundings


class Cost(NamedTuple):
    """USD. `priced` is false when the catalog lacks a price that was needed."""

    hourly_min: float = 0
    hourly_max: float = 0
    monthly_storage: float = 0
    priced: bool = True


class UniqueNames(Kind):
    """Runpod refuses a second object of the same name."""

    takes_suffix: ClassVar[bool] = True
    """rpctl may add a random suffix to get around that. False where other objects refer to the exact name."""
    name_outlives_it: ClassVar[bool] = False
    """The name stays taken after the object is deleted."""

    def is_name_taken(self, error: ApiError) -> bool:
        """Whether a refused create or rename would succeed with a suffix."""
        return False


class HasAttributes(Kind):
    """`${KIND.KEY.x}` can read more of it than `id` and `name`."""

    attributes: ClassVar[tuple[str, ...]] = ()
    has_url: ClassVar[bool] = False
    """Clients call it at a URL that a replacement changes."""

    def foresee(self, attribute: str, values: Values) -> str | None:
        """An attribute that follows from the desired values alone, before the object exists."""
        return None

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        return self.foresee(attribute, live.values)


class Provider(Kind):
    """Other objects can depend on it without a link, by naming a token that it provides."""

    token_prefix: ClassVar[str] = ""
    """If set, a token that starts with this must be provided by some object on the account."""
    only_at_create: ClassVar[bool] = False
    """Its users need it while they are created, and go on working if it is deleted later."""

    def provides(self, values: Values) -> Iterable[str]:
        raise NotImplementedError

    def provides_now(self, live: Live) -> Iterable[str]:
        return self.provides(live.values)


class Consumer(Kind):
    """It can depend on a `Provider`."""

    def wants(self, values: Values) -> Iterable[str]:
        raise NotImplementedError


class Copied(Kind):
    """A template: its users take a copy of its fields, and then work without it."""

    def is_public(self, values: Values) -> bool:
        raise NotImplementedError


class TakesTemplate(Kind):
    """It can start from the fields of a `Copied` kind."""

    template_field: ClassVar[Field]

    def template_mismatch(self, address: str, template: Values) -> Finding | None:
        """Why the template at this address does not suit the kind. `involves` names the template's own fields."""
        raise NotImplementedError

    def inherits(self, path: str, own: Values) -> bool:
        """Whether this field of a template applies."""
        return path != NAME.path and (path in self.by_path or self.is_key(path))


class UsesCatalog(Kind):
    """Its values name things in Runpod's catalog, which a plan therefore reads."""

    product: ClassVar[str] = ""
    """What the catalog calls its compute, if it has any."""

    def markets(self, values: Values) -> Iterable[str]:
        """The clouds, beyond the default one, whose stock a plan must read for these values."""
        return ()

    def resolve(self, values: Values, around: Surroundings) -> Values:
        """Fill in what follows from the catalog and from linked resources."""
        return values

    def preflight(self, values: Values, changed: Collection[str], around: Surroundings) -> Iterable[Finding]:
        """What the catalog shows to be wrong with a write of the `changed` fields."""
        return ()


class Billed(Kind):
    def cost(self, values: Values, catalog: Catalog) -> Cost:
        raise NotImplementedError


class HoldsData(Kind):
    """Deleting it can lose data, and it is then protected by default."""

    def holds_data(self, values: Values) -> bool:
        return True


class HasContainerDisk(Kind):
    """While it runs, people keep files in its containers. Those are lost whenever the containers end."""

    def is_running(self, values: Values) -> bool:
        return bool(values.get("running", True))


class Storage(HoldsData):
    """Workloads mount it. Undoing a failed apply never deletes one, because it may already hold data."""

    release_seconds: ClassVar[int] = 20
    """How long a deleted workload may go on holding it."""

    def delete_patience(self, error: ApiError, age: float | None) -> float:
        """For how many seconds a refused delete is worth trying again."""
        raise NotImplementedError


class UsesQuota(Kind):
    """It takes a share of the account's worker quota."""

    quota_path: ClassVar[str]
    """The field that says how much it takes."""
    scaled_to_zero: ClassVar[Mapping[str, int]]
    """The values that free all of it."""


class NeedsStock(Kind):
    """A create can fail for lack of hardware, and other hardware is then tried."""

    creates_at_once: ClassVar[int | None] = None
    """The most creates of this collection to have in flight, if Runpod fails on more."""

    def create_bodies(self, values: Values) -> Iterator[tuple[str, Json]]:
        """The requests to try in turn, each with words for the error message."""
        raise NotImplementedError

    def is_out_of_stock(self, error: ApiError) -> bool:
        """Whether the next request is worth trying after this refusal."""
        raise NotImplementedError

    def all_refused(self, refusals: list[tuple[str, ApiError]]) -> Exception:
        """The error to raise when every request was refused. Each refusal comes with the words of its request."""
        raise NotImplementedError


class UpdateRules(Kind):
    """Its updates follow rules that the flags of single fields cannot express."""

    disturbance: ClassVar[Effect | None] = None
    """What a change to a field that `disturbs` does to it."""

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        """The field that a difference in this one comes from. Ignoring that field ignores this one too."""
        return None

    def refusals(self, paths: Collection[str], desired: DesiredValues, live: LiveValues) -> Iterable[Finding]:
        """Why Runpod would refuse an update of these fields."""
        return ()

    def effects(self, paths: Collection[str], desired: Values, live: LiveValues) -> set[Effect]:
        """What an update of these fields disturbs."""
        return {self.disturbance} if self.disturbance and any(self.field(path).disturbs for path in paths) else set()

    def explain(self, path: str, desired: Any, live: Any, drifted: bool) -> str | None:
        """A note for the plan about a change to this field."""
        return None

    def foreign_warning(self, paths: Collection[str] | None, live: Live) -> str | None:
        """A note for the plan when it changes these fields of an object that rpctl did not create.

        `paths` is None when the plan deletes the object.
        """
        return None

    def requests(self, paths: Collection[str], values: Values) -> Iterable[Collection[str]]:
        """The fields of an update, grouped by the request that sets them, in order."""
        return [paths]


class Checked(Kind):
    """A stack can give it checks that each release must pass."""

    check_field: ClassVar[Field]

    def takes_check(self, values: Values) -> bool:
        """False if no `check` could be written for these values."""
        return True

    def can_check(self, values: Values) -> bool:
        """False while nothing runs that could answer."""
        raise NotImplementedError

    def check(self, api: Api, live: Live, before: Live | None, checks: Sequence[Json], among: int) -> None:
        """Raise RpctlError unless the release passes all checks. `before` is None for a new object.

        `among` is how many releases the run checks, which all share the API's quota.
        """
        raise NotImplementedError


class HasCanary(Checked, UsesQuota):
    """A release can first be checked on a temporary copy, which takes one worker of the quota."""

    canary_field: ClassVar[Field]

    def as_canary(self, values: Values) -> Values:
        """The values of that copy. It must bill nothing while nobody calls it."""
        raise NotImplementedError

    def as_canary_check(self, check: Json) -> Json:
        """The check as it is run on that copy."""
        raise NotImplementedError


class Rolls(Kind):
    """Its workers can be replaced one by one, with no outage and no change to its settings."""

    def release_again(self, api: Api, live: Live, mark: str) -> Json | None:
        """Ask for a release that differs from the last only in this mark."""
        raise NotImplementedError

    def release_mark(self, live: Live) -> str:
        """The mark that it was last given, if any."""
        raise NotImplementedError


class HasLogs(Kind):
    """It runs containers, which print logs and read secrets when they start."""

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        """The lines that best explain a failure."""
        raise NotImplementedError


class PerMember(Kind):
    """In an organisation each member has objects of their own, which the other members cannot see."""


class Transient(Kind):
    """It exists only while a command runs it. `apply` never creates one."""


class Inspectable(Kind):
    """An import can work out fields that a listing does not show."""

    def inspect(self, api: Api, live: Live) -> Values:
        raise NotImplementedError


def takes_suffix(kind: Kind) -> bool:
    return not isinstance(kind, UniqueNames) or kind.takes_suffix


def is_name_taken(kind: Kind, error: ApiError) -> bool:
    return isinstance(kind, UniqueNames) and kind.is_name_taken(error)


def attributes_of(kind: Kind) -> tuple[str, ...]:
    return kind.attributes if isinstance(kind, HasAttributes) else ()


def provided_by(kind: Kind, values: Values) -> Iterable[str]:
    return kind.provides(values) if isinstance(kind, Provider) else ()


def wanted_by(kind: Kind, values: Values) -> Iterable[str]:
    return kind.wants(values) if isinstance(kind, Consumer) else ()


def product_of(kind: Kind) -> str:
    return kind.product if isinstance(kind, UsesCatalog) else ""


def estimated_cost(kind: Kind, values: Values, catalog: Catalog) -> Cost:
    return kind.cost(values, catalog) if isinstance(kind, Billed) and values else Cost()


def holds_data(kind: Kind, values: Values) -> bool:
    return isinstance(kind, HoldsData) and kind.holds_data(values)


def deleting_loses_data(kind: Kind, values: Values) -> bool:
    """This is wider than `holds_data`, which also decides what is protected by default."""
    return holds_data(kind, values) or (isinstance(kind, HasContainerDisk) and kind.is_running(values))


def quota_taken(kind: Kind, values: Values) -> int:
    taken = values.get(kind.quota_path) if isinstance(kind, UsesQuota) else 0
    return taken if isinstance(taken, int) else 0


def disturbance_of(kind: Kind) -> Effect | None:
    return kind.disturbance if isinstance(kind, UpdateRules) else None


def is_reversible(spec: Field, before: Any) -> bool:
    return spec.readable and not spec.grows_only and (spec.clearable or before is not None)


def effects_of(kind: Kind, paths: Collection[str], desired: Values, live: LiveValues) -> set[Effect]:
    effects = kind.effects(paths, desired, live) if isinstance(kind, UpdateRules) else set()
    if not all(is_reversible(kind.field(path), live.get(path)) for path in paths):
        effects.add(Effect.ONE_WAY)
    return effects


def wants_canary(kind: Kind, options: Values) -> bool:
    return isinstance(kind, HasCanary) and bool(options.get(kind.canary_field.path))


def checks_of(kind: Kind, options: Values) -> Any:
    """The checks among a resource's local fields, or None."""
    return options.get(kind.check_field.path) if isinstance(kind, Checked) else None
