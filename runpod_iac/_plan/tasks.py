"""Planning the tasks that resources depend on: which of them must run, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.hardware import Implied
from runpod_iac._kinds.field_types.values import DisplayNames, Values
from runpod_iac._kinds.schema.capabilities import estimated_cost
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._plan import preflight
from runpod_iac._plan.context import Context
from runpod_iac._plan.diff import field_changes
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Create, RunTask
from runpod_iac._plan.resolving import Resolution, Resolver
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import UNKNOWN, Resource, covers
from runpod_iac._state.document import Hashes, TaskHashes
from runpod_iac._state.hashes import Hasher, is_fingerprint
from runpod_iac._wording import listed

_MOUNTS = ("volumes", "global_volume")


def to_run(resolution: Resolution, remarks: Remarks) -> Planned:
    """A task that is about to get a pod. This reports why Runpod would refuse that pod."""
    write = Create(resolution.resource.address, needs_suffix=True)
    planned = Planned(resolution.resource, resolution.values, write=write)
    for finding in [*preflight.catalog_findings(planned, resolution.around), *preflight.writing_findings(planned)]:
        remarks.report(planned.resource, finding)
    return planned


def hashes_of(task: Resource, values: Values, hasher: Hasher) -> TaskHashes:
    """What the state remembers of a run with these values."""
    hashes = {
        path: hasher.applied(task.kind.field(path), value, path in task.secret_paths)
        for path, value in _settings(values).items()
    }
    return {path: digest for path, digest in hashes.items() if digest}


def _settings(values: Values) -> Values:
    """The values that decide what a task does. Its name does not, and an implied data centre follows its volumes."""
    return {path: value for path, value in values.items() if path != NAME.path and not isinstance(value, Implied)}


class TaskPlanner:
    """Plans the selected tasks, after `resolver` has been given every resource."""

    def __init__(self, context: Context, resolver: Resolver, remarks: Remarks) -> None:
        self.tasks: dict[Address, Planned] = {}
        """The tasks that must run."""
        self.completed = dict(context.state.completed)
        """What the state remembers, with each renamed task at its new address."""
        self._context = context
        self._resolver = resolver
        self._remarks = remarks
        self._undeclared = [address for address in self.completed if address not in context.stack.tasks]
        self._dependents: dict[Address, list[Address]] = defaultdict(list)

    def plan(self, selected: Collection[Address]) -> list[RunTask]:
        stack = self._context.stack
        for address, resource in stack.applied.items():
            for need in resource.tasks if address in selected else ():
                self._dependents[need].append(address)
        links = {each.live.id: address.link for address, each in self._resolver.planned.items() if each.live}
        names = DisplayNames(self._context.account.catalog, links)
        runs = []
        for task in (each for address, each in stack.needed_tasks.items() if address in selected):
            resolution = self._resolver.resolve(task)
            if not self._is_completed(resolution):
                self.tasks[task.address] = planned = to_run(resolution, self._remarks)
                runs.append(self._run(planned, resolution, names))
        if not self.tasks.keys() <= self.completed.keys():
            # One of these may be a renamed task that was edited too, and is about to overwrite its earlier work.
            self.completed = {at: each for at, each in self.completed.items() if at not in self._undeclared}
        return runs

    def _is_completed(self, resolution: Resolution) -> bool:
        """A task has no object, so a renamed one is known by its values, with no `renamed_from`."""
        address = resolution.resource.address
        for at in [address] if address in self.completed else self._undeclared:
            if not any(self._changed(resolution, self.completed[at])):
                self.completed[address] = self.completed.pop(at)
                self._undeclared = [other for other in self._undeclared if other != at]
                return True
        return False

    def _changed(self, resolution: Resolution, then: TaskHashes) -> Iterator[str]:
        task, values = resolution.resource, _settings(resolution.values)
        for path in task.kind.paths(values, then):
            value, digest = values.get(path), then.get(path, "")
            # A variable that is not set removes nothing, so a shell without it does not run the task again.
            if covers(task.ignore, path) or (path in task.fallback_paths and is_fingerprint(digest)):
                continue
            if value is UNKNOWN or self._context.hasher.applied_has_moved(task.kind.field(path), value, Hashes(digest)):
                yield path

    def _run(self, planned: Planned, resolution: Resolution, names: DisplayNames) -> RunTask:
        context, address, kind, values = self._context, planned.address, planned.kind, planned.values
        if (then := self.completed.get(address)) is None:
            why = "it has not yet run to its end"
            paths = [p for p in kind.paths(_settings(values)) if values.get(p) not in (None, kind.default(p, values))]
        else:
            why, paths = "these are new since it last ran", list(self._changed(resolution, then))
        reasons = [f"it runs before {listed(self._dependents[address])}" if self._dependents[address] else "", why]
        if mounted := [at for path in _MOUNTS for at in planned.resource.links.get(path, ())]:
            reasons.insert(1, f"what it writes on {listed(mounted)} stays, even if the apply rolls back")
        if any(each.address == address and not each.record.canary for each in context.state.tasks):
            self._remarks.notes.add(
                "A pod that `run` started for it is still there, and runs beside this one.", address
            )
        return RunTask(
            address,
            tuple(field_changes(planned, dict.fromkeys(paths, Cause.EDIT), names, context.hasher)),
            tuple(filter(None, reasons)),
            needs=frozenset(planned.resource.needs),
            users=frozenset(closure([address], self._dependents) - {address}),
            cost=estimated_cost(kind, planned.known, context.account.catalog),
        )
