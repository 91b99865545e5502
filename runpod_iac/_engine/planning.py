"""Reading the three inputs, settling unfinished work, and planning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._apply.recovery import settle
from runpod_iac._errors import Problem, StackError, StateError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.capabilities import Copied
from runpod_iac._live.account import Account, read_account
from runpod_iac._plan.model import Options, Plan
from runpod_iac._plan.planner import make_plan
from runpod_iac._plan.secrets import SECRET, has_placeholders, secret_texts
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.ledger import Ledger


class Survey(NamedTuple):
    state: State
    """With unfinished work settled, in memory."""
    account: Account
    hasher: Hasher


def survey(api: Api, stack: Stack, ledger: Ledger, resources: Iterable[Resource], kinds: Iterable[Kind] = ()) -> Survey:
    """Read the kinds of everything in the state, of these resources, and these further kinds."""
    stored, resources = ledger.state, list(resources)
    ids: dict[Kind, set[str]] = defaultdict(set, {kind: set() for kind in [*kinds, *(r.kind for r in resources)]})
    for address, record in [
        *((e.address, e.record) for e in stored.entries()),
        *((i.address, i.record) for i in stored.pending),
    ]:
        ids[kind_of(address)] |= {record.id} - {""}
    for resource in resources:
        # Somebody else's public template is in no listing.
        if resource.existing and isinstance(resource.kind, Copied):
            ids[resource.kind].add(resource.existing)
    account = read_account(api, ids, if_allowed=[SECRET] if has_placeholders(resources) else [])
    _refuse_anothers(stack, ledger, account)
    hasher = Hasher(stored.salt, secret_texts(stack), stored.memo)
    return Survey(settle(stored, account, api, hasher), account, hasher)


def _refuse_anothers(stack: Stack, ledger: Ledger, account: Account) -> None:
    """With the wrong key everything looks deleted, and would be made again or forgotten."""
    state, where = ledger.state, ledger.store.location
    if state.is_empty:
        return
    if state.account and account.id and state.account != account.id:
        raise StateError(
            f"The state {where} belongs to the Runpod account {state.account}, and this API key to {account.id}.",
            "Use that account's key (RUNPOD_API_KEY or --profile), or another --stage for this account.",
        )
    entries = state.entries()
    if (
        state.account
        and not account.id
        and entries
        and not any(account.find(kind_of(e.address), e.record.id) for e in entries)
    ):
        raise StateError(
            f"This API key sees nothing of what is in {where}, and may not read which account it belongs to.",
            "Grant it account:read. If everything really is gone, forget it with `rpctl state rm`.",
        )
    if state.file not in (None, stack.path.stem) and state.resources:
        addresses = {
            at for resource in stack.resources.values() for at in [resource.address, *resource.former_addresses]
        }
        if addresses.isdisjoint(state.resources):
            raise StateError(
                f"The state {where} is that of {state.file}.toml, and holds nothing that {stack.path.name} declares.",
                "Give each stack its own `name` under [stack]: shared state is kept by that name.",
            )
        account.notes.append(f"The state was last written from {state.file}.toml.")
    if state.stack != stack.name:
        account.notes.append(f'The state was written for a stack named "{state.stack}"; it is now "{stack.name}".')


def plan(api: Api, stack: Stack, ledger: Ledger, options: Options) -> Plan:
    declared = () if options.destroy and not options.adopt else stack.resources.values()
    return make_plan(stack, *survey(api, stack, ledger, declared), options)


def refuse_drift(plan: Plan) -> None:
    remedy = "Put the change in the stack, or apply without --fail-on-drift to overwrite it."
    problems = []
    for change in plan.changes:
        if change.drifted:
            paths = ", ".join(field.path for field in change.fields if field.cause != "edit")
            what = "it was deleted" if change.vanished else f"{paths} was changed"
            problems.append(Problem(f"drift: {what} outside rpctl", remedy, change.address))
    if problems:
        raise StackError(problems)
