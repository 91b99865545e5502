"""What a rollback leaves alone. It takes back what was deployed since a revision, and nothing else."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._commands.rollback.logins import mixed_logins
from runpod_iac._commands.rollback.matching import Match
from runpod_iac._deploy.history.revisions import Contents, Item
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.images import RunsImage
from runpod_iac._kinds.schema.capabilities import Cost, Storage, estimated_cost
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import total
from runpod_iac._plan.deletes.claims import gather_claims
from runpod_iac._plan.deletes.removals import Removals
from runpod_iac._plan.model import Plan
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Create, Update
from runpod_iac._plan.planner import plan_resources
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Stack
from runpod_iac._stack.stored.flat import same_meaning

_MOST_NAMED_SINGLY = 8
Writes = dict[Address, Create | Update]


def narrowed(
    context: Context, matched: Match, last: Contents | None, changed: Collection[str], *, is_exact: bool
) -> Context:
    """The context in which the plan writes only what differs between the revision and the `last` one.

    `changed` are the secrets that no longer have the revision's value. `is_exact` is false if something has been
    deployed that no revision records.
    """
    stack = context.stack
    trial = plan_resources(context, stack.resources)
    writes: Writes = {each.address: each for each in trial if isinstance(each, Create | Update)}
    by_id = {item.id: item for item in last.resources.values() if not item.table.existing} if last else {}
    left: dict[Address, list[str]] = defaultdict(list)
    for address, write in writes.items():
        if id := write.id if isinstance(write, Update) else write.replaces:
            item = by_id.get(id) if is_exact else None
            drifted = [each.path for each in write.fields if each.cause == Cause.DRIFT]
            left[address] += drifted
            if last and item:
                edited = (each.path for each in write.fields if each.cause != Cause.DRIFT)
                left[address] += (path for path in edited if _is_shared(stack, matched, last, item, address, path))
            if drifted:
                _note(context, address, f"The rollback leaves what was changed outside rpctl: {', '.join(drifted)}.")
    for address, paths in _logins_to_leave(context, matched, last, changed, writes) if last else ():
        left[address] += paths
    for address, paths in left.items():
        stack.resources[address].ignore += tuple(paths)
    kept = frozenset([*_added_since(context), *_deleted_outside(context, writes, matched, by_id)])
    return evolve(context, kept=kept, left_alone=dict(left), secrets_left_alone=_unwritten_secrets(context, left, last))


def _is_shared(stack: Stack, matched: Match, last: Contents, item: Item, address: Address, path: str) -> bool:
    """Both revisions say the same of the field, and only a secret or an `existing` template has changed under it."""
    resource, table = stack.resources[address], matched.tables[address]
    is_pinned = isinstance(resource.kind, RunsImage) and path == resource.kind.image_field.path
    if table.fields.get(path) != item.table.fields.get(path) or (is_pinned and table.pin != item.table.pin):
        return False
    if sources := resource.secret_paths.get(path):
        return all(source in last.secrets and matched.secrets.get(source) == last.secrets[source] for source in sources)
    template = stack.resources.get(resource.template) if resource.template else None
    same_template = template and (before := last.resources.get(template.address)) and before.id
    return path not in resource.values and bool(
        template and same_template == matched.borrowed.get(template.address, "")
    )


def _logins_to_leave(
    context: Context, matched: Match, last: Contents, changed: Collection[str], writes: Writes
) -> Iterator[tuple[Address, list[str]]]:
    problems = []
    for login in mixed_logins(matched, last, changed):
        if not (write := writes.get(login.address)):
            continue
        sources = ", ".join(f"${{{source}}}" for source in login.sources)
        reason = (
            f"`{login.paths[0]}` names another user in that revision, and {sources} no longer has that user's value"
        )
        remedy = f"To go back to that login, set {sources} to what it was then."
        if isinstance(write, Create):
            problems.append(Problem(reason, remedy, str(login.address)))
        else:
            _note(context, login.address, f"Its login stays as it is: {reason}. {remedy}")
            yield login.address, login.paths
    if problems:
        raise StackError(problems)


def _unwritten_secrets(context: Context, left: dict[Address, list[str]], last: Contents | None) -> dict[str, str]:
    """For the secrets that only fields use which are left alone, the fingerprints that the last revision has."""
    written: set[str] = set()
    unwritten: set[str] = set()
    for address, resource in context.stack.resources.items():
        for path, sources in resource.secret_paths.items():
            (unwritten if path in left.get(address, ()) else written).update(sources)
    return {source: last.secrets[source] for source in unwritten - written if last and source in last.secrets}


def _added_since(context: Context) -> Iterator[Address]:
    bound = {binding.id for binding in context.bindings.values()}
    for address, record in context.state.resources.items():
        is_added = address not in context.stack.resources and record.id not in bound and record.created is not None
        if is_added and context.live(address, record) and not address.matches(context.options.allow_delete):
            yield address


def _deleted_outside(
    context: Context, writes: Writes, matched: Match, by_id: Mapping[str | None, Item]
) -> Iterator[Address]:
    """What both revisions have alike and someone has deleted stays deleted, unless the rest needs it."""
    resources = context.stack.resources
    gone = {
        address
        for address, write in writes.items()
        if isinstance(write, Create)
        and write.vanished
        and (record := context.state.resources.get(address))
        and (item := by_id.get(record.id))
        and same_meaning(address, item.table, matched.tables[address])
        and not address.matches(context.options.targets)
    }
    needed = closure(resources.keys() - gone, {address: each.needs for address, each in resources.items()})
    for address in sorted(gone - needed):
        _note(context, address, "It was deleted outside rpctl, and the rollback leaves it deleted.")
        yield address


def _note(context: Context, address: Address, message: str) -> None:
    context.stack.warnings.append(Problem(message, address=str(address)))


def with_kept_named(plan: Plan, context: Context) -> Plan:
    """The plan, saying what it keeps of what was added since, and what that costs."""
    costs = {
        address: _cost(context, kind_of(address), live)
        for address in sorted(context.kept)
        if (live := context.live(address, context.state.resources.get(address)))
    }
    # The flag that deletes one also lifts these, so they are shown beside it.
    removals = Removals(context, context.state, plan.resources, {}, Remarks())
    obstacles = removals.obstacles_to(costs, gather_claims(context)) if costs else {}
    if len(costs) <= _MOST_NAMED_SINGLY:
        lines = [
            f"{address} ({context.state.resources[address].id}) was added since, and is kept. {_price(cost)} "
            f"To delete it, pass {shlex.join(['--allow-delete', address])}."
            for address, cost in costs.items()
        ]
    else:
        lines = [
            f"{len(costs)} were added since, and are kept: {', '.join(costs)}. {_price(total(costs.values()))} "
            "To delete some, pass --allow-delete with an address or a glob."
        ]
    lines += [f"--allow-delete would delete {address} although {why}." for address, why in obstacles.items()]
    return evolve(plan, kept=(*plan.kept, *lines))


def _cost(context: Context, kind: Kind, live: Live) -> Cost:
    """Storage is billed even where the catalog has no price for it."""
    cost = estimated_cost(kind, live.values, context.account.catalog)
    return cost._replace(priced=False) if isinstance(kind, Storage) and not cost.monthly_storage else cost


def _price(cost: Cost) -> str:
    hourly = f"${cost.hourly_min:.2f}" + (f" to ${cost.hourly_max:.2f}" if cost.hourly_max > cost.hourly_min else "")
    parts = [f"{hourly} an hour"] if cost.hourly_max else []
    parts += [f"${cost.monthly_storage:.2f} a month"] if cost.monthly_storage else []
    if not parts:
        return "That costs nothing." if cost.priced else "Its price is not known."
    return f"That costs {' and '.join(parts)}."
