"""What will still be in use once a plan is applied, and so must not be deleted."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.capabilities import Storage, provided_by, wanted_by
from runpod_iac._kinds.values import Values
from runpod_iac._plan.model import Plan, Removal
from runpod_iac._stack.model import covers
from runpod_iac._state.document import Entry


def remaining_users(plan: Plan, leaving: list[Removal], protected: list[Removal]) -> dict[str, str]:
    """For each leaving object that something which stays still uses, the address of that user."""
    if not leaving:
        return {}
    # By each of the ways in which something can name it: its address, its id, and the tokens that it provides.
    named = defaultdict(list)
    for removal in leaving:
        for name in (removal.address, removal.record.id, *provided_by(removal.kind, removal.live.values)):
            named[name].append(removal)
    for target in plan.targets.values():
        for token in provided_by(target.kind, target.result) if target.creates or target.live else ():
            named.pop(token, None)
    going = {removal.record.id for removal in leaving} - {removal.record.id for removal in protected}
    rewritten = {target.record.id: target for target in plan.targets.values() if target.is_managed and target.record}
    staying = [entry for entry in plan.prepared.entries() if entry.record.id not in going]
    users: dict[str, str] = {}

    def use(user: str, names: list[str]) -> None:
        for removal in (removal for name in names for removal in named.get(name, ())):
            if removal.record.id not in users:
                users[removal.record.id] = user
                staying.append(Entry(removal.address, removal.record))

    for target in plan.targets.values():
        use(target.address, [*wanted_by(target.kind, target.carried)])
    while staying:
        entry = staying.pop()
        kind, current = kind_of(entry.address), rewritten.get(entry.record.id)
        if not (live := plan.account.find(kind, entry.record.id)) or (current and current.deletes_first):
            continue
        if current and not current.creates:
            # It is brought up to date, so it uses only what it will hold then. An ignored URL still holds an id.
            values = current.result
            ignored = " ".join(str(value) for path, value in values.items() if covers(current.resource.ignore, path))
            more = [*re.findall(r"\w+", ignored), *re.findall(r"[\w-]+", ignored)]
        else:
            values, more = live.values, entry.record.dependencies
        use(entry.address, [*_linked_ids(kind, values), *wanted_by(kind, values), *more])
    return users


def refuse_deleting_mounted(plan: Plan, problems: list[Problem]) -> None:
    """Runpod does not delete storage that is mounted, and its users can only move once there is new storage."""
    first = {t.live.id: t for t in plan.targets.values() if t.live and t.deletes_first and isinstance(t.kind, Storage)}
    for user in plan.targets.values() if first else ():
        for id in _linked_ids(user.kind, user.live.values) if user.live and not user.deletes_first else ():
            if id in first:
                message = f"it cannot be deleted first, as {user.address} still mounts it"
                problems.append(first[id].resource.problem("delete_first", message, "Remove `delete_first`."))


def _linked_ids(kind: Kind, values: Values) -> Iterator[str]:
    for spec in kind.sent_fields:
        if spec.link and (linked := values.get(spec.path)):
            yield from [linked] if isinstance(linked, str) else linked
