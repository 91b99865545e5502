"""Making sure that a state is this stack's and this account's. With the wrong one, everything would look deleted."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._errors import StateError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import PerMember
from runpod_iac._live.account import Account, read_organization
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.state_file import parse_state

_MOST_OTHER_STACKS = 50


def refuse_other_account(api: Api, ledger: Ledger, account: Account) -> None:
    state, where = ledger.state, ledger.store.location
    remedy = "Use that account's key (RUNPOD_API_KEY or --profile), or another --stage for this account."
    if state.account != account.id and account.organization is None:
        # The question was skipped if the state's own account is in no organisation.
        account.organization = read_organization(api) if state.organization == "" else None
        if account.organization is None:
            consequence = "a colleague's key is recognised only by the objects that it sees"
            account.notes.append(f"Couldn't read the account's organisation, so {consequence}.")
    if state.is_empty or not state.account:
        return
    if state.organization and account.organization:
        if state.organization != account.organization:
            owners = f"the Runpod organisation {state.organization}, and this API key to {account.organization}"
            raise StateError(f"The state {where} belongs to {owners}.", remedy)
        return
    has_left = state.organization and account.organization == ""
    if state.account == account.id and not has_left:
        return
    # One side's organisation is not known. A key that sees the state's objects belongs with them all the same.
    is_someone_else = account.id not in (None, state.account) and account.organization == ""
    if not is_someone_else and _sees_any(account, state):
        return
    if account.id:
        owner = f"organisation {state.organization}" if state.organization else f"account {state.account}"
        raise StateError(f"The state {where} belongs to the Runpod {owner}, and this API key to {account.id}.", remedy)
    if state.entries():
        raise StateError(
            f"This API key sees nothing of what is in {where}, and may not read which account it belongs to.",
            f"Grant it account:read. If everything really is gone, forget it with {advice.quoted('state rm', '*')}.",
        )


def _sees_any(account: Account, state: State) -> bool:
    """Only a listing counts, since anyone can ask for a public template. Two accounts can also hold one SSH key."""
    return any(
        entry.record.id not in account.unlisted and account.find(kind, entry.record.id)
        for entry in state.mentioned()
        if not (isinstance(kind := kind_of(entry.address), PerMember) and account.id)
    )


def refuse_other_file(stack: Stack, ledger: Ledger, account: Account) -> None:
    state = ledger.state
    if state.is_empty:
        return
    folder = ledger.store.written_elsewhere() or ""
    if (folder or state.file not in (None, stack.path.stem)) and state.resources:
        # A state from the first release does not name its file.
        file = f"{folder}{state.file}.toml" if state.file else f"a stack file in {folder}"
        if not _has_any_of(stack, state):
            raise StateError(
                f"The state {ledger.store.location} is that of {file}, and holds nothing that "
                f"{stack.path.name} declares.",
                "Give each stack its own `name` under [stack]: shared state is kept by that name.",
            )
        account.notes.append(f"The state was last written from {file}.")
    if state.stack != stack.name:
        account.notes.append(f'The state was written for a stack named "{state.stack}"; it is now "{stack.name}".')


def note_former_name(stack: Stack, ledger: Ledger, account: Account) -> None:
    """Where a stack's name finds its state, a new name starts from nothing and would create everything again."""
    if ledger.digest:
        return
    with suppress(StateError):
        for store in islice(ledger.store.other_stacks(), _MOST_OTHER_STACKS):
            with suppress(StateError):
                if (data := store.read()) and _has_any_of(stack, other := parse_state(data, store)):
                    account.notes.append(
                        f'This stack has no state yet, but the stack "{other.stack}" has one with some of the same '
                        f"addresses, at {store.location}. If you renamed the stack, an apply creates everything a "
                        f"second time. To rename it, put the old name back, run "
                        f"{advice.quoted('state migrate', '--to', 'local')} for each stage, change the name, and run "
                        f"{advice.quoted('state migrate')}."
                    )


def _has_any_of(stack: Stack, state: State) -> bool:
    resources = stack.resources.values()
    return any(at in state.resources for resource in resources for at in [resource.address, *resource.former_addresses])
