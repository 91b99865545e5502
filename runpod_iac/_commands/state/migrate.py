"""`state migrate`: moving a state and its history to another place. Runpod is not asked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from runpod_iac import _advice as advice
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.places import LOCAL
from runpod_iac._state.stores.store import Store, copy_bundles


def migrate_state(session: Session, source: str | None, destination: str | None) -> list[str]:
    """Move the state and its history, and return the lines to print.

    A place that is not named defaults to the stack's own place, or else to local.
    """
    stack = session.load(NAMES_ONLY)
    configured = session.state_place(stack)
    destination = destination or (LOCAL if source == configured else configured)
    source = source or (LOCAL if destination == configured else configured)
    if session.settings.sandbox:
        raise RpctlError("The sandbox keeps its own state, which cannot move.", "Leave out --sandbox.")
    if session.store(stack, source).location == session.store(stack, destination).location:
        remedy = "Name the two places, such as --from local --to git."
        raise RpctlError(f"The state would move from {source} to itself.", remedy)
    with ExitStack() as locks:
        old = locks.enter_context(session.locked(stack, source))
        if (data := old.store.read()) is None:
            raise StateError(f"There is no state at {old.store.location}.", "Check --from and --stage.")
        refuse_other_file(stack, old)
        # The destination is locked only after those checks, because a lock on a git remote leaves a ref there.
        new = locks.enter_context(session.locked(stack, destination))
        # The same bytes on both sides mean that an earlier move was interrupted, so this one finishes it.
        if new.digest not in ("", old.digest):
            raise StateError(
                f"There is already a state at {new.store.location}, and nothing is overwritten.",
                f"Compare the two with {advice.quoted('state list', '--state', 'PLACE')}, and remove the wrong one.",
            )
        copy_history(old, new.store)
        new.store.write(data)
        old.store.retire()
        with suppress(StateError):
            delete_history(old)
        lines = [f"Moved the state from {old.store.location} to {new.store.location}.", new.store.exposure]
    if destination != configured:
        lines.append(f'Now set state = "{destination}" under [stack].')
    return [line for line in lines if line]


def copy_history(source: Ledger, target: Store) -> None:
    """Copy the revisions and the bundles of code."""
    for name in {revision.config for revision in source.state.history}:
        if (config := source.store.read_revision(name)) is not None:
            target.write_revision(name, config)
    copy_bundles(source.store, target, source.store.bundles())


def delete_history(ledger: Ledger) -> None:
    for name in {revision.config for revision in ledger.state.history}:
        ledger.store.delete_revision(name)
    for digest in ledger.store.bundles():
        ledger.store.delete_bundle(digest)


@contextmanager
def locked_together(session: Session, *stores: Store) -> Iterator[None]:
    """Lock the stores in a fixed order, so that two runs that work in opposite directions cannot deadlock."""
    with ExitStack() as locks:
        for store in sorted(set(stores), key=lambda store: store.location):
            timeout = session.settings.lock_timeout
            locks.enter_context(store.lock(timeout, lambda holder: session.say(f"Waiting for the lock of {holder}.")))
        yield
