"""What some kinds can do beyond the core. A kind inherits the capabilities that it has.

The layers above test for a capability with `isinstance`, or call the functions here, which accept any kind.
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
from runpod_iac._kinds.schema.kind import Effect, Kind, Live, ResourceContext


class Cost(NamedTuple):
    """A cost in USD. `priced` is False when the catalog lacks a price that was needed."""

    hourly_min: float = 0
    hourly_max: float = 0
    monthly_storage: float = 0
    priced: bool = True


class UniqueNames(Kind):
    """Runpod refuses a second object of the same name."""

    takes_suffix: ClassVar[bool] = True
    """Whether rpctl may add a random suffix to a taken name. False if other objects refer to the exact name."""
    name_stays_taken: ClassVar[bool] = False
    """Whether the name stays taken after the object is deleted."""

    def is_name_taken(self, error: ApiError) -> bool:
        """Whether a refused create or rename would succeed with a suffix."""
        return False


class HasAttributes(Kind):
    """A kind with attributes besides `id` and `name`, which `${KIND.KEY.x}` can read."""

    attributes: ClassVar[tuple[str, ...]] = ()
    has_url: ClassVar[bool] = False
    """Whether clients call the object at a URL that changes when it is replaced."""

    def predict_attribute(self, attribute: str, values: Values) -> str | None:
        """Return an attribute that can be known from the desired values before the object exists, or else None."""
        return None

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        return self.predict_attribute(attribute, live.values)


class Provider(Kind):
    """A kind that other objects can depend on without a link, by naming a token that it provides."""

    token_prefix: ClassVar[str] = ""
    """If set, a token that starts with this must be provided by some object on the account."""
    only_at_create: ClassVar[bool] = False
    """Whether other objects need it only while they are created, and keep working if it is deleted later."""

    def provides(self, values: Values) -> Iterable[str]:
        raise NotImplementedError

    def provides_now(self, live: Live) -> Iterable[str]:
        return self.provides(live.values)


class Consumer(Kind):
    """A kind that can depend on a `Provider`."""

    def wants(self, values: Values) -> Iterable[str]:
        raise NotImplementedError


class TemplateKind(Kind):
    """A template. Objects that use it take a copy of its fields, and do not need it afterwards."""

    def is_public(self, values: Values) -> bool:
        raise NotImplementedError


class TakesTemplate(Kind):
    """A kind that can inherit the fields of a template."""

    template_field: ClassVar[Field]

    def template_mismatch(self, address: str, template: Values) -> Finding | None:
        """Why the template at this address does not suit the kind. `involves` names the template's own fields."""
        raise NotImplementedError

    def inherits(self, path: str, own: Values) -> bool:
        """Whether this field of a template applies."""
        return path != NAME.path and (path in self.by_path or self.is_key(path))


class UsesCatalog(Kind):
    """A kind whose values name entries of Runpod's catalog, so that a plan must read the catalog."""

    product: ClassVar[str] = ""
    """The catalog's name for this kind's compute product. Empty if it has none."""

    def markets(self, values: Values) -> Iterable[str]:
        """The clouds, beyond the default one, whose stock a plan must read for these values."""
        return ()

    def resolve(self, values: Values, around: ResourceContext) -> Values:
        """Fill in what follows from the catalog and from linked resources."""
        return values

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
        """Check a write of the `changed` fields against the catalog."""
        return ()


class Billed(Kind):
    def cost(self, values: Values, catalog: Catalog) -> Cost:
        raise NotImplementedError


class HoldsData(Kind):
    """A kind whose objects can hold data that a delete would lose. Such objects are protected by default."""

    def holds_data(self, values: Values) -> bool:
        return True


class HasContainerDisk(Kind):
    """A kind whose running containers may hold users' files, which are lost when the containers end."""

    def is_running(self, values: Values) -> bool:
        return bool(values.get("running", True))


class Storage(HoldsData):
    """A kind that workloads mount. Undoing a failed apply never deletes one, because it may already hold data."""

    release_seconds: ClassVar[int] = 20
    """How long a volume may still count as in use after its workload is deleted."""

    def delete_retry_seconds(self, error: ApiError, age: float | None) -> float:
        """Return how many seconds to keep retrying a delete that was refused with this error."""
        raise NotImplementedError


class UsesQuota(Kind):
    """A kind that uses part of the account's worker quota."""

    quota_path: ClassVar[str]
    """The field that holds the number of workers that an object takes from the quota."""
    scaled_to_zero: ClassVar[Mapping[str, int]]
    """The values with which an object takes nothing from the quota."""


class NeedsStock(Kind):
    """A kind whose create can fail for lack of hardware. Other hardware is then tried."""

    creates_at_once: ClassVar[int | None] = None
    """The limit on concurrent creates in this collection, if Runpod fails when there are more."""

    def create_bodies(self, values: Values) -> Iterator[tuple[str, Json]]:
        """Yield the request bodies to try in turn, each with a label for the error message."""
        raise NotImplementedError

    def is_out_of_stock(self, error: ApiError) -> bool:
        """Whether the next request is worth trying after this refusal."""
        raise NotImplementedError

    def all_refused(self, refusals: list[tuple[str, ApiError]]) -> Exception:
        """Return the error to raise when every request was refused. Each refusal comes with its request's label."""
        raise NotImplementedError


class UpdateRules(Kind):
    """A kind with rules for updates that the flags of single fields cannot express."""

    disturbance: ClassVar[Effect | None] = None
    """The effect of changing a field that has `disturbs` set."""

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        """Return the field that causes a difference in `path`, if any. Ignoring that field ignores `path` too."""
        return None

    def refusals(self, paths: Collection[str], desired: DesiredValues, live: LiveValues) -> Iterable[Finding]:
        """Return the reasons why Runpod would refuse an update of these fields."""
        return ()

    def effects(self, paths: Collection[str], desired: Values, live: LiveValues) -> set[Effect]:
        """Return the effects of an update of these fields on the running object."""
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
    """A kind that can have checks, which each release must pass."""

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
    """A kind whose release can first be checked on a temporary copy, which takes one worker of the quota."""

    canary_field: ClassVar[Field]

    def as_canary(self, values: Values) -> Values:
        """Return the values of the copy. The copy must cost nothing while it gets no requests."""
        raise NotImplementedError

    def as_canary_check(self, check: Json) -> Json:
        """Return the check to run on the copy."""
        raise NotImplementedError


class Watched(Checked):
    """A kind whose real jobs are counted, and can judge a release once it has passed its checks."""

    watch_field: ClassVar[Field]

    def has_queue(self, values: Values) -> bool:
        raise NotImplementedError

    def health_url(self, live: Live) -> str:
        """Where the jobs that wait and run are counted."""
        raise NotImplementedError


class RollsWorkers(Kind):
    """A kind whose workers can be replaced one by one, with no outage and no change to its settings."""

    def release_again(self, api: Api, live: Live, mark: str) -> Json | None:
        """Ask for a release that differs from the last only in this mark."""
        raise NotImplementedError

    def release_mark(self, live: Live) -> str:
        """Return the mark of the last `release_again`, or an empty string."""
        raise NotImplementedError


class HasLogs(Kind):
    """A kind that runs containers, which print logs and read secrets when they start."""

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        """The lines that best explain a failure."""
        raise NotImplementedError


class PerMember(Kind):
    """In an organisation each member has objects of their own, which the other members cannot see."""


class Transient(Kind):
    """A kind whose objects exist only while their command runs. No apply keeps one."""


class Inspectable(Kind):
    """A kind for which an import can find the values of fields that a listing does not show."""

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


def watch_of(kind: Kind, options: Values) -> Any:
    """The watch among a resource's local fields, or None."""
    return options.get(kind.watch_field.path) if isinstance(kind, Watched) else None


def is_gated(kind: Kind, options: Values) -> bool:
    """Whether each release must pass a check or a watch."""
    return bool(options and (checks_of(kind, options) or watch_of(kind, options)))


class RunsImage(Kind):
    """A kind that names an image, whose tag a plan can pin to a digest."""

    image_field: ClassVar[Field]
    pin_field: ClassVar[Field]
    credential_field: ClassVar[Field]
    """The field that links to a `HoldsLogin` kind."""

    def is_pinned(self, options: Values) -> bool:
        return options.get(self.pin_field.path) is True

    def has_credential(self, values: Values) -> bool:
        """Whether Runpod is given a way to pull the image if it is private."""
        return self.credential_field.path in values


class HoldsLogin(Kind):
    """A kind that lets Runpod log in to a container registry."""

    login_paths: ClassVar[tuple[str, str]]
    """The fields of the user name and the password."""
