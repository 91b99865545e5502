"""What a rollback leaves alone. It takes back what was deployed since a revision, and nothing else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from runpod_iac._address import Address
from runpod_iac._commands.rollback.logins import mixed_logins
from runpod_iac._commands.rollback.matching import Match
from runpod_iac._deploy.history.revisions import Contents
from runpod_iac._deploy.stack_copy import fingerprints
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._kinds.field_types.values import DesiredValues
from runpod_iac._kinds.schema.capabilities import RunsImage, UpdateRules
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Create, Update
from runpod_iac._plan.planner import plan_resources
from runpod_iac._plan.selection import closure, select
from runpod_iac._stack.model import Resource, covers, samples
from runpod_iac._stack.stored.flat import FlatResource, same_meaning
from runpod_iac._stack.stored.values import secrets_in
from runpod_iac._structs import evolve


class MissingSecretError(RpctlError):
    """The rollback must write a field whose secret is not set."""


def narrowed(context: Context, matched: Match, last: Contents | None, number: int, *, is_exact: bool) -> Context:
    """The context in which the plan writes only what differs between revision `number` and the `last` one.

    `is_exact` is false if something has been deployed that no revision records.
    """
    return _Scope(context, matched, last or Contents({}), number, is_exact).narrowed()


class _Scope:
    """Plans the whole revision once, and then decides for each field that this would write whether to leave it."""

    def __init__(self, context: Context, matched: Match, last: Contents, number: int, is_exact: bool) -> None:
        self._context = context
        self._resources = context.stack.resources
        self._matched = matched
        self._last = last
        self._number = number
        self._is_exact = is_exact
        self._deployed = {item.id: item.table for item in last.resources.values() if not item.table.existing}
        self._today = fingerprints(context.stack, self._resources.values(), context.hasher)
        self._left: dict[Address, list[str]] = defaultdict(list)
        self._problems: list[Problem] = []

    def narrowed(self) -> Context:
        context = self._context
        for address, resource in self._resources.items():
            self._leave(address, resource.unresolved_paths)
        trial = plan_resources(context, self._resources)
        writes = {each.address: each for each in trial if isinstance(each, Create | Update)}
        kept = frozenset([*self._added_since(), *self._deleted_outside(writes)])
        selected = select(context, Remarks()) - kept
        self._leave_mixed_logins({address: write for address, write in writes.items() if address in selected})
        for address in (address for address in self._resources if address in selected):
            if write := writes.get(address):
                self._leave_drift(write)
                self._leave_template_changes(write)
            self._check_changed_secrets(self._resources[address], write)
            self._check_unset_secrets(self._resources[address], write)
        if self._problems:
            raise StackError(self._problems)
        return evolve(context, kept=kept, left_alone=dict(self._left), secrets_left_alone=self._unwritten_secrets())

    def _leave(self, address: Address, paths: Iterable[str]) -> None:
        resource = self._resources[address]
        for path in (path for path in paths if not covers(resource.ignore, path)):
            self._left[address].append(path)
            resource.ignore += (path,)

    def _note(self, address: Address, message: str) -> None:
        self._context.stack.warnings.append(Problem(message, address=str(address)))

    def _deployed_table(self, address: Address) -> FlatResource | None:
        """What the last revision says of the object that this resource stands for."""
        recorded_at = self._context.recorded_at(self._resources[address])
        return self._deployed.get(self._context.state.resources[recorded_at].id) if recorded_at else None

    # Changes that no revision made

    def _leave_drift(self, write: Create | Update) -> None:
        id = write.id if isinstance(write, Update) else write.replaces
        paths = [each.path for each in write.fields if each.cause == Cause.DRIFT]
        if not (id and paths):
            return
        resource = self._resources[write.address]
        kind, live = resource.kind, self._context.account.find(resource.kind, id)
        if isinstance(write, Update) and isinstance(kind, UpdateRules) and live:
            # One limit cannot go back past another limit that someone has set by hand.
            rest = [path for path in write.paths if path not in paths]
            desired = DesiredValues(kind.with_defaults(samples(resource.values)))
            if not any(kind.refusals(write.paths, desired, live.values)):
                paths += [each.path for each in kind.refusals(rest, desired, live.values) if each.path in rest]
        self._leave(write.address, paths)
        self._note(write.address, f"The rollback leaves what was changed outside rpctl: {', '.join(paths)}.")

    def _leave_template_changes(self, write: Create | Update) -> None:
        """A field also looks edited when an `existing` template has changed under it."""
        resource, deployed = self._resources[write.address], self._deployed_table(write.address)
        if deployed and self._is_exact and not _is_new(write):
            paths = (each.path for each in write.fields if self._is_from_same_template(resource, each.path))
            self._leave(write.address, [path for path in paths if self._says_the_same(resource, path, deployed)])

    def _says_the_same(self, resource: Resource, path: str, deployed: FlatResource) -> bool:
        table = self._matched.tables[resource.address]
        is_image = isinstance(resource.kind, RunsImage) and path == resource.kind.image_field.path
        return table.fields.get(path) == deployed.fields.get(path) and not (is_image and table.pin != deployed.pin)

    def _is_from_same_template(self, resource: Resource, path: str) -> bool:
        if (
            not resource.template
            or path in resource.values
            or not (id := self._matched.borrowed.get(resource.template))
        ):
            return False
        return any(item.id == id for item in self._last.resources.values())

    # Secrets

    def _changed_sources(self, address: Address, path: str) -> list[str]:
        """The secrets of this field that are not set, or that have another value than in the revision."""
        then = self._matched.secrets
        sources = secrets_in(self._matched.tables[address].fields.get(path))
        return sorted(source for source in sources if source in then and then[source] != self._today.get(source))

    def _check_changed_secrets(self, resource: Resource, write: Create | Update | None) -> None:
        deployed = None if _is_new(write) else self._deployed_table(resource.address)
        written = {each.path for each in write.fields} if write else set()
        for path in sorted(resource.secret_paths.keys() - resource.unresolved_paths):
            is_left = covers(resource.ignore, path) and not _is_new(write)
            if not is_left and (sources := self._changed_sources(resource.address, path)):
                is_same = deployed is not None and self._says_the_same(resource, path, deployed)
                if is_same or path in written:
                    self._handle_changed_secret(resource, path, sources, is_same=is_same)

    def _handle_changed_secret(self, resource: Resource, path: str, sources: list[str], *, is_same: bool) -> None:
        """A value that is in neither revision is never written, as it may be revoked or someone's own."""
        address, then, last = resource.address, self._matched.secrets, self._last.secrets
        rotated = [source for source in sources if then[source] != last.get(source)]
        remedy = f"To go back, set {_named(rotated or sources)} to the value that it had then."
        if is_same and not (rotated and resource.kind.field(path).decides_release):
            self._leave(address, [path])
            if rotated:
                self._note(address, f"`{path}` stays as it is, because its secret has been rotated since. {remedy}")
            return
        is_deployed = all(source not in last or last[source] == self._today.get(source) for source in sources)
        if is_deployed and not resource.kind.field(path).decides_release:
            self._note(address, f"Not as in revision {self._number}, and used with today's value: {_named(sources)}")
        else:
            message = f"its `{path}` is built from {_named(sources)}, which has another value than in revision"
            self._problems.append(Problem(f"{message} {self._number}", remedy, str(address)))

    def _check_unset_secrets(self, resource: Resource, write: Create | Update | None) -> None:
        """A field whose secret is not set can only be left as it is."""
        deployed, kind = self._deployed_table(resource.address), resource.kind
        written = [each.path for each in write.fields if not covers(resource.ignore, each.path)] if write else []
        for path in sorted(resource.unresolved_paths):
            can_stay = deployed and (path in kind.by_path or kind.is_key(path)) and not isinstance(write, Create)
            if not (deployed and can_stay and self._says_the_same(resource, path, deployed)):
                raise MissingSecretError(f"The `{path}` of {resource.address} needs a secret that is not set.")
            spec = kind.field(path)
            # Fields that cannot be read back are sent together, and a check runs after any write.
            if any(spec.local or not (spec.readable or kind.field(other).readable) for other in written):
                raise MissingSecretError(f"The `{path}` of {resource.address} needs a secret that is not set.")
            if sources := self._changed_sources(resource.address, path):
                self._handle_changed_secret(resource, path, sources, is_same=True)

    def _leave_mixed_logins(self, writes: Mapping[Address, Create | Update]) -> None:
        changed = {source for source, then in self._matched.secrets.items() if then != self._today.get(source)}
        for login in mixed_logins(self._matched, self._last, changed):
            if not (write := writes.get(login.address)):
                continue
            sources = _named(login.sources)
            reason = (
                f"`{login.paths[0]}` names another user in that revision, and {sources} is not that user's any more"
            )
            remedy = f"To go back to that login, set {sources} to what it was then."
            if isinstance(write, Create):
                self._problems.append(Problem(reason, remedy, str(login.address)))
            else:
                self._note(login.address, f"Its login stays as it is: {reason}. {remedy}")
                self._leave(login.address, login.paths)

    def _unwritten_secrets(self) -> dict[str, str]:
        """The last revision's fingerprint of each secret that is used only by fields which are left alone."""
        written: set[str] = set()
        unwritten: set[str] = set()
        for address in self._resources:
            for path, stored in self._matched.tables[address].fields.items():
                (unwritten if path in self._left.get(address, ()) else written).update(secrets_in(stored))
        return {source: self._last.secrets[source] for source in unwritten - written if source in self._last.secrets}

    # Whole resources

    def _added_since(self) -> Iterator[Address]:
        context = self._context
        bound = {binding.id for binding in context.bindings.values()}
        for address, record in context.state.resources.items():
            is_added = address not in self._resources and record.id not in bound and record.created is not None
            if is_added and context.live(address, record) and not address.matches(context.options.allow_delete):
                yield address

    def _deleted_outside(self, writes: Mapping[Address, Create | Update]) -> Iterator[Address]:
        """What both revisions have alike and someone has deleted stays deleted, unless something else needs it."""
        gone = {
            address
            for address, write in writes.items()
            if isinstance(write, Create)
            and write.vanished
            and (deployed := self._deployed_table(address))
            and same_meaning(address, deployed, self._matched.tables[address])
            and not address.matches(self._context.options.targets)
        }
        needs = {address: each.needs for address, each in self._resources.items()}
        for address in sorted(gone - closure(self._resources.keys() - gone, needs)):
            self._note(address, "It was deleted outside rpctl, and the rollback leaves it deleted.")
            yield address


def _is_new(write: Create | Update | None) -> bool:
    return isinstance(write, Create) and not write.replaces


def _named(sources: Iterable[str]) -> str:
    return ", ".join(f"${{{source}}}" for source in sources)
