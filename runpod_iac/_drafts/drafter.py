"""Turns live objects into tables, with links in place of ids, and without defaults or credentials."""

from __future__ import annotations

import re
from typing import Any

from runpod_iac._api.errors import ApiError
from runpod_iac._drafts.credentials import CREDENTIAL, CredentialDetector
from runpod_iac._drafts.draft import Draft
from runpod_iac._drafts.inventory import AccountObject, Identity, Inventory
from runpod_iac._drafts.keys import KeyChooser, default_name_prefix
from runpod_iac._drafts.selection import Selection
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types import values
from runpod_iac._kinds.field_types.code import Carrier
from runpod_iac._kinds.field_types.values import DisplayNames, Values
from runpod_iac._kinds.schema.capabilities import Inspectable, UniqueNames, attributes_of, provided_by, wanted_by
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._live.account import Account
from runpod_iac._plan.resolving import attribute_of
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._redaction import masker
from runpod_iac._redaction.shapes import looks_like_credential
from runpod_iac._stack.expand.syntax import escaped


class Drafter:
    """Writes the table for each object of an import, and leaves out what may be a credential."""

    def __init__(self, inventory: Inventory, selection: Selection, keys: KeyChooser) -> None:
        self._inventory = inventory
        self._keys = keys
        self._bound = {found.identity: address for address, found in selection.declared.items()}
        self._drafts: dict[Identity, Draft] = {}
        self._providers = [kind for kind in required_providers() if kind.name in inventory.account.objects]
        provided = [found for kind in self._providers for found in inventory.objects(kind) if found.live.is_understood]
        self._tokens = {token for kind, live in provided for token in provided_by(kind, live.values)}
        self._by_attribute = {
            attribute_of(found.kind, found.live, attribute, ""): (found, attribute)
            for found in provided
            for attribute in attributes_of(found.kind)
        }
        """Each attribute that stands for a secret in an env value, by its text."""
        self._credentials = CredentialDetector(inventory.api, inventory.account)
        for found in selection.new:
            self._new_draft(found, selection.keys.get(found.identity))

    def drafts(self) -> list[Draft]:
        for draft in list(self._drafts.values()):
            if secret := next((spec.path for spec in draft.found.kind.fields if spec.secret and spec.required), None):
                draft.why_existing = f"Runpod does not give out its {secret}"
            else:
                self._fill(draft)
        order = list(KINDS)
        return sorted(self._drafts.values(), key=lambda draft: order.index(draft.found.kind.name))

    def _new_draft(self, found: AccountObject, key: str | None = None) -> Draft:
        name_or_id = name_or_id_of(found, self._inventory.account)
        draft = self._drafts[found.identity] = Draft(found, key or self._keys.fresh(found), name_or_id)
        return draft

    def _key_of(self, found: AccountObject) -> str:
        """Return the key for a link to an object. An object without a table gets one with `existing`."""
        if address := self._bound.get(found.identity) or self._inventory.declared_at(found):
            return address.link
        if found.identity not in self._drafts:
            self._new_draft(found).why_existing = "it is in use here, and was not chosen for import"
        return self._drafts[found.identity].key

    def _fill(self, draft: Draft) -> None:
        kind = draft.found.kind
        inspected = self._inspect(draft.found)
        live = draft.found.live.values | inspected
        self._credentials.learn(kind, inspected)
        for path in kind.paths(live):
            spec, value = kind.field(path), live.get(path)
            if path == NAME.path:
                self._add_name(draft)
            elif value is None:
                draft.unreported += [] if spec.readable or inspected else [path]
            elif isinstance(value, Carrier):
                draft.leave_out(path, "rpctl deployed it from a folder; to manage it, name that in `code`")
            elif spec is WEIGHTS and not (value.is_pinned and value.mount):
                draft.leave_out(
                    path, "rpctl deployed it in a way that this table cannot say; to manage it, add `weights`"
                )
            elif spec.keys:
                self._add_env_key(draft, path, value)
            elif not spec.readable and path not in inspected:
                draft.unreported.append(path)
            elif _can_be_omitted(kind, spec, live):
                continue
            elif spec.link:
                self._add_link(draft, spec, value)
            elif spec.type.is_text and not spec.required and self._credentials.may_be_credential("", value):
                draft.leave_out(path, CREDENTIAL)
            else:
                self._add_field(draft, spec, path, spec.type.show(value, DisplayNames(self._inventory.account.catalog)))

    def _add_field(self, draft: Draft, spec: Field, path: str, shown: Any) -> None:
        if not self._credentials.has_obvious_credential(shown):
            draft.fields[path] = escaped(shown)
        elif spec.required:
            draft.why_existing = f"its {path} may hold a credential"
        else:
            draft.leave_out(path, CREDENTIAL)

    def _inspect(self, found: AccountObject) -> Values:
        try:
            return found.kind.inspect(self._inventory.api, found.live) if isinstance(found.kind, Inspectable) else {}
        except ApiError as error:
            if error.status not in (403, 404, 405):
                raise
            return {}

    def _add_name(self, draft: Draft) -> None:
        kind, live = draft.found
        default = default_name_prefix(self._inventory.stack) + draft.key
        if not live.name.strip():
            draft.leave_out("name", "it has no name on Runpod")
        elif _holds_a_secret(live.name):
            draft.leave_out("name", CREDENTIAL)
        elif not kind.field("name").type.same(default, live.name) or self._inventory.account.named(kind, default)[1:]:
            draft.fields["name"] = escaped(live.name)

    def _add_link(self, draft: Draft, spec: Field, value: Any) -> None:
        kind, account = KINDS[spec.link], self._inventory.account
        ids = [value] if isinstance(value, str) else list(value)
        linked = [AccountObject(kind, live) for id in ids if (live := account.find(kind, id)) and live.is_understood]
        if len(linked) < len(ids):
            why = "is gone or cannot be read" if kind.name in account.objects else "this API key may not list"
            draft.leave_out(spec.path, f"it names a {kind.name} that {why} ({', '.join(ids)})")
        else:
            keys = {found.live.id: self._key_of(found) for found in linked}
            self._add_field(draft, spec, spec.path, spec.type.show(value, DisplayNames(account.catalog, keys)))

    def _add_env_key(self, draft: Draft, path: str, value: str) -> None:
        name, prefixes = draft.found.kind.field(path).key_in(path), tuple(k.token_prefix for k in self._providers)
        wanted = {token for token in wanted_by(draft.found.kind, {path: value}) if token.startswith(prefixes)}
        if value in self._by_attribute:
            secret, attribute = self._by_attribute[value]
            draft.fields[path] = f"${{{secret.kind.name}.{self._key_of(secret)}.{attribute}}}"
        elif draft.found.kind.field(path).is_platform_key(path):
            # Runpod sets its own keys and passwords on nearly every object, so they get no comment.
            if not looks_like_credential(name, ""):
                draft.leave_out(path, "Runpod may set it itself")
        elif re.search("[\ud800-\udfff]", name + value):
            draft.leave_out(path, "it is not valid text")
        elif wanted - self._tokens:
            draft.leave_out(path, "it names a secret that the account does not have")
        elif (
            self._credentials.may_be_credential(name, value) or looks_like_credential("", name) or _holds_a_secret(name)
        ):
            draft.leave_out(path, CREDENTIAL)
        else:
            draft.fields[path] = escaped(value)


def name_or_id_of(found: AccountObject, account: Account) -> str:
    """Return the value of `existing` for an object: its name if that identifies it, and otherwise its id."""
    kind, live = found
    is_named_alone = isinstance(kind, UniqueNames) and account.look_up(kind, live.name) == [live]
    is_plain = re.fullmatch(r"\w([\w ./-]*\w)?", live.name) and not _holds_a_secret(live.name)
    return live.name if is_named_alone and is_plain else live.id


def _holds_a_secret(name: str) -> bool:
    return masker.current().text(name) != name


def _can_be_omitted(kind: Kind, spec: Field, live: Values) -> bool:
    """Whether a table without this field would give the same object."""
    value = live[spec.path]
    if spec.volatile or value == kind.default(spec.path, live):
        return True
    # Write a value that Runpod chose, if a new object could get another one and no update could change it.
    if not spec.chosen or spec.replaces:
        return False
    is_first_choice = isinstance(spec.type, values.Choice) and value == next(iter(spec.type.on_wire))
    return is_first_choice or spec.type.same(None, value)
