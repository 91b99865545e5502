"""Looking after the state itself. None of this asks Runpod anything."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from attrs import evolve

from runpod_iac._engine.session import LOCAL, Session, Settings
from runpod_iac._errors import RpctlError, StateError, did_you_mean
from runpod_iac._kinds.container import ENV
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._state.document import Record, State, parse_state

Item = dict[str, Any]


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


def _item(address: str, record: Record, status: str) -> Item:
    return {
        "address": address,
        "id": record.id or None,
        "name": record.name,
        "status": status,
        "protect": bool(record.protect),
        "dependencies": record.dependencies,
        "env_keys": sorted(path.removeprefix(ENV) for path in record.fields if path.startswith(ENV)),
        "config_hash": record.config_hash,
    }


def described_at(state: State, address: str) -> list[Item]:
    items = described(state)
    if found := [item for item in items if item["address"] == address]:
        return found
    remedy = did_you_mean(address, (item["address"] for item in items), "`rpctl state list` shows what is.")
    raise RpctlError(f"{address} is not in the state of the stage {state.stage}.", remedy)


def forget(session: Session, addresses: list[str]) -> list[Item]:
    with session.locked(session.load(NAMES_ONLY)) as ledger:
        state = ledger.state
        held = dict.fromkeys(item["address"] for item in described(state))
        # `pod.a` stands for every `pod.a[N]` too.
        meant = ([at for at in held if given in (at, at.partition("[")[0])] or [given] for given in addresses)
        addresses = list(dict.fromkeys(at for each in meant for at in each))
        forgotten = [item for address in addresses for item in described_at(state, address)]
        ledger.save(
            evolve(
                state,
                resources={at: record for at, record in state.resources.items() if at not in addresses},
                retired=[entry for entry in state.retired if entry.address not in addresses],
                tasks=[entry for entry in state.tasks if entry.address not in addresses],
                pending=[intent for intent in state.pending if intent.address not in addresses],
            )
        )
    return forgotten


def stages(session: Session) -> list[Item]:
    """The stages that have something on Runpod, or may have."""
    items = []
    for stage, store in sorted(session.store(session.load(evolve(NAMES_ONLY, stage=False))).stages().items()):
        if (data := store.read()) is not None and not (state := parse_state(data, store)).is_empty:
            time, who = (state.history[-1].time, state.history[-1].who) if state.history else (None, None)
            items.append({"stage": stage, "resources": len(described(state)), "last_apply": time, "who": who})
    return items


def migrate(session: Session, source: str | None, destination: str | None) -> list[str]:
    """Move the state and its history, and say so. A place that is not named is the stack's own, or else local."""
    stack = session.load(NAMES_ONLY)
    configured = session.state_place(stack)
    destination = destination or (LOCAL if source == configured else configured)
    source = source or (LOCAL if destination == configured else configured)
    if session.settings.sandbox:
        raise RpctlError("The sandbox keeps its own state, which cannot move.", "Leave out --sandbox.")
    if source.rstrip("/") == destination.rstrip("/"):
        remedy = "Name the two places, such as --from local --to s3://bucket/prefix."
        raise RpctlError(f"The state would move from {source} to itself.", remedy)
    with session.locked(stack, source) as old, session.locked(stack, destination) as new:
        if (data := old.store.read()) is None:
            raise StateError(f"There is no state at {old.store.location}.", "Check --from and --stage.")
        # The same bytes on both sides are a move that was cut short.
        if new.digest not in ("", old.digest):
            raise StateError(
                f"There is already a state at {new.store.location}, and nothing is overwritten.",
                "Compare the two with `rpctl state list --state PLACE`, and remove the one that is wrong.",
            )
        configs = {revision.config for revision in old.state.history}
        for name in configs:
            if (config := old.store.read_revision(name)) is not None:
                new.store.write_revision(name, config)
        new.store.write(data)
        old.store.retire()
        with suppress(StateError):
            for name in configs:
                old.store.delete_revision(name)
        said = [f"Moved the state from {old.store.location} to {new.store.location}."]
    return said + ([] if destination == configured else [f'Now set state = "{destination}" under [stack].'])
