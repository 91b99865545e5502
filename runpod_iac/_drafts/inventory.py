"""Reads what is on the account, and finds the objects that this stack already knows."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy import planning
from runpod_iac._deploy.owners import OwnerFinder
from runpod_iac._kinds import KINDS, kind_of
from runpod_iac._kinds.schema.capabilities import Consumer, UsesCatalog
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import read_account
from runpod_iac._plan.others import Owner
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.ledger import Ledger

Identity = tuple[str, str]
"""The collection and the id. A task and a pod can be the same object."""


class AccountObject(NamedTuple):
    """An object on the account, with its kind."""

    kind: Kind
    live: Live

    @property
    def identity(self) -> Identity:
        return self.kind.collection, self.live.id


class Inventory:
    """One reading of the account, with the objects that the stack owns or declares as `existing`."""

    def __init__(
        self, api: Api, stack: Stack, ledger: Ledger, kinds: Collection[Kind], stages: OwnerFinder | None = None
    ) -> None:
        self.api = api
        self.stack = stack
        linked = [KINDS[spec.link] for kind in kinds for spec in kind.sent_fields if spec.link]
        linked += required_providers() if any(isinstance(kind, Consumer) for kind in kinds) else []
        listed = read_account(api, {}, if_allowed=[*kinds, *linked], with_catalog=False)
        # `read_context` fails on a kind that the key may not list, so it gets only the kinds that need the catalog.
        with_hardware = [kind for kind in kinds if isinstance(kind, UsesCatalog) and listed.objects.get(kind.name)]
        existing = [resource for resource in stack.resources.values() if resource.existing]
        self.context = planning.read_context(api, stack, ledger, existing, with_hardware, stages)
        self.state, self.account = self.context.state, self.context.account
        for name in listed.objects.keys() - self.account.objects.keys():
            self.account.add(KINDS[name], listed.objects[name].values())
        self._listing_notes = listed.notes
        self.owners = {(kind_of(e.address).collection, e.record.id): e.address for e in self.state.entries()}
        self.existing_addresses = {
            (resource.kind.collection, live.id): resource.address
            for resource in existing
            for live in self.account.look_up(resource.kind, resource.existing or "")
        }

    @property
    def notes(self) -> list[str]:
        """Read these last, because `owner_of` can add a note."""
        return list(dict.fromkeys([*self._listing_notes, *self.account.notes]))

    def owner_of(self, found: AccountObject) -> Owner | None:
        return self.context.others.owner_of(found.live.id)

    def objects(self, kind: Kind) -> list[AccountObject]:
        """Return the objects sorted by name, and the oldest first among those of one name."""
        oldest_first = reversed(self.account.objects.get(kind.name, {}).values())
        return [AccountObject(kind, live) for live in sorted(oldest_first, key=lambda live: live.name.casefold())]

    def declared_at(self, found: AccountObject) -> Address | None:
        """Return the address by which the stack can link to the object."""
        owner = self.owners.get(found.identity)
        is_current = (
            owner in self.stack.resources and owner and self.recorded_object(self.stack.resources[owner]) is found.live
        )
        return self.existing_addresses.get(found.identity) or (owner if is_current else None)

    def recorded_object(self, resource: Resource) -> Live | None:
        """Return the object that the state records for a declared resource."""
        address = self.context.recorded_at(resource)
        return self.context.live(address, self.state.resources[address]) if address else None
