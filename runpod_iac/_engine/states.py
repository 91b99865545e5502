"""Looking after the state itself. None of this asks Runpod anything."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._engine.session import Session, Settings
from runpod_iac._engine.stack_identity import refuse_other_file
from runpod_iac._errors import RpctlError, StateError, did_you_mean
from runpod_iac._kinds import kind_of
from runpod_iac._plan.notes import listed
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Entry, Intent, Record, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.places import LOCAL
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.store import Store, copy_bundles

Item = dict[str, Any]
_BRIEF_LOCK_WAIT = 2.0


def stored(settings: Settings) -> State:
    session = Session(settings)
    return session.ledger(session.load(NAMES_ONLY)).state


def described(state: State) -> list[Item]:
    return [
        *(
            _item(at, record, "unverified" if record.unverified else "applied")
            for at, record in sorted(state.resources.items())
        ),
        *(_item(entry.address, entry.record, "awaits deletion") for entry in state.retired),
        *(_item(entry.address, entry.record, "task") for entry in state.tasks),
        *(_item(intent.address, intent.record, "may exist") for intent in state.pending if intent.action == "create"),
    ]


def _item(address: Address, record: Record, status: str) -> Item:
    kind = kind_of(address)
    return {
        "address": address,
        "id": record.id or None,
        "name": record.name,
        "status": status,
        "protect": bool(record.protect),
        "dependencies": record.dependencies,
        "env_keys": sorted(kind.field(path).key_in(path) for path in record.fields if kind.is_key(path)),
        "config_hash": record.config_hash,
    }


def described_at(state: State, pattern: str) -> list[Item]:
    """What the state holds at the one address that the pattern stands for."""
    items = described(state)
    held = [item["address"] for item in items]
    addresses = [Address(pattern)] if pattern in held else matching(state, [pattern], held)
    if len(addresses) > 1:
        raise RpctlError(f"`{pattern}` stands for several: {listed(addresses)}.", "Name one of them.")
    return [item for item in items if item["address"] in addresses]


def matching(state: State, patterns: Iterable[str], held: Collection[Address]) -> list[Address]:
    """The addresses that the patterns stand for. Each pattern must match something."""
    found: dict[Address, None] = {}
    for pattern in patterns:
        if not (matches := [address for address in held if address.matches([pattern])]):
            raise _not_in(state, pattern, held)
        found |= dict.fromkeys(matches)
    return list(found)


def _not_in(state: State, typed: str, held: Iterable[str]) -> RpctlError:
    remedy = did_you_mean(typed, held, f"{advice.quoted('state list')} shows what is.")
    return RpctlError(f"{typed} is not in the state of the stage {state.stage}.", remedy)


def forget(session: Session, patterns: list[str]) -> list[Item]:
    with session.locked(stack := session.load(NAMES_ONLY)) as ledger:
        refuse_other_file(stack, ledger)
        state, items = ledger.state, described(ledger.state)
        addresses = set(matching(state, patterns, [item["address"] for item in items]))
        held = {entry.address for entry in state.mentioned() if not entry.record.canary}

        def stays(entry: Entry | Intent) -> bool:
            """Nobody means to keep a canary on Runpod, so it is forgotten only if the address holds nothing else."""
            return entry.address not in addresses or (entry.record.canary and entry.address in held)

        rest = evolve(
            state,
            resources={at: record for at, record in state.resources.items() if at not in addresses},
            retired=list(filter(stays, state.retired)),
            tasks=list(filter(stays, state.tasks)),
            pending=list(filter(stays, state.pending)),
        )
        ledger.save(rest)
    kept = [item for item in described(rest) if item["address"] in addresses]
    for item in kept:
        session.say(f"The canary of {item['address']} stays in the state, for the next apply or destroy to delete.")
    return [item for item in items if item["address"] in addresses and item not in kept]


def edit_if_free(store: Store, stack: Stack, edit: Callable[[State], None]) -> None:
    """For an edit that may be lost, because a later run makes up for it or it is only a line of history."""
    with suppress(StateError), store.lock_if_free(_BRIEF_LOCK_WAIT):
        ledger = Ledger(store, stack.name, stack.stage)
        edit(state := ledger.state.copy())
        if state != ledger.state:
            ledger.save(state)


def stages(session: Session) -> list[Item]:
    """The stages that have something on Runpod, or may have."""
    items = []
    for stage, store in sorted(session.store(session.load(evolve(NAMES_ONLY, stage=False))).stages().items()):
        if (data := store.read()) is not None and not (state := parse_state(data, store)).is_empty:
            last = state.history[-1] if state.history else None
            time, who, author = (last.time, last.who, last.author or last.who) if last else (None, None, None)
            items.append(
                {"stage": stage, "resources": len(described(state)), "last_apply": time, "who": who, "author": author}
            )
    return items


def migrate(session: Session, source: str | None, destination: str | None) -> list[str]:
    """Move the state and its history, and say so. A place that is not named is the stack's own, or else local."""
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
        # Only now, because a lock on a git remote leaves a ref there.
        new = locks.enter_context(session.locked(stack, destination))
        # The same bytes on both sides are a move that was cut short.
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
        said = [f"Moved the state from {old.store.location} to {new.store.location}.", new.store.exposure]
    if destination != configured:
        said.append(f'Now set state = "{destination}" under [stack].')
    return [line for line in said if line]


def copy_history(source: Ledger, target: Store) -> None:
    """The revisions and the bundles of code."""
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
    """Two runs that work in opposite directions take the locks in the same order."""
    with ExitStack() as locks:
        for store in sorted(set(stores), key=lambda store: store.location):
            timeout = session.settings.lock_timeout
            locks.enter_context(store.lock(timeout, lambda holder: session.say(f"Waiting for the lock of {holder}.")))
        yield
