"""Showing and forgetting what a state holds. Runpod is not asked."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import kind_of
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._state.document import Entry, Intent, Record, State
from runpod_iac._state.state_file import parse_state
from runpod_iac._structs import evolve
from runpod_iac._wording import listed

Item = dict[str, Any]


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
            """Nobody wants a canary to stay on Runpod, so it is forgotten only if its address holds nothing else."""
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
