"""Making sure that a state is this stack's. With the wrong one, everything would look deleted."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from runpod_iac import _advice as advice
from runpod_iac._errors import StateError
from runpod_iac._live.account import Account
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.state_file import parse_state

_MOST_OTHER_STACKS = 50


def check(stack: Stack, ledger: Ledger, account: Account) -> None:
    refuse_other_file(stack, ledger, account)
    note_former_name(stack, ledger, account)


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
