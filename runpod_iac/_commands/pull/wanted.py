"""Works out the value to write for each field that was changed on Runpod, or why it cannot be written."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._commands.pull.unapplied import Fields
from runpod_iac._drafts.credentials import CREDENTIAL, CredentialDetector, texts_in
from runpod_iac._drafts.draft import NOT_EXPRESSIBLE
from runpod_iac._drafts.drafter import name_or_id_of
from runpod_iac._drafts.inventory import AccountObject
from runpod_iac._drafts.keys import KeyChooser
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.code import Carrier, Code
from runpod_iac._kinds.field_types.hardware import cuda_from
from runpod_iac._kinds.field_types.images import Reference, fault
from runpod_iac._kinds.field_types.scalars import BadValueError, Decimal
from runpod_iac._kinds.field_types.values import DisplayNames
from runpod_iac._kinds.schema.capabilities import RunsImage, attributes_of, wanted_by
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.runs_code import cuda_need
from runpod_iac._plan import given
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause
from runpod_iac._plan.resolving import attribute_of
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._redaction.matching import MASK
from runpod_iac._redaction.shapes import looks_like_credential, without_secrets
from runpod_iac._stack.expand.syntax import escaped
from runpod_iac._stack.model import UNKNOWN, Origin, covers
from runpod_iac._stack.var_values import as_typed
from runpod_iac._state.hashes import is_fingerprint

_AT_ITS_SOURCE = "Change it at its source."
_BY_HAND = "Make the change by hand."


class WantedValue(Struct, frozen=True, eq=False):
    """One field of one resource, and the value that the stack must give it."""

    address: Address
    path: str
    forms: tuple[Any, ...]
    """The ways to write the value, with the best one first. There are none if the field must be removed."""
    value: Any
    """The value that the loader must give."""
    is_unchanged: bool = False
    """The field has not changed on Runpod, and must not follow a template or a parent that has."""
    needs_unset: bool = False
    """The field must be removed, but an `existing` template would supply it, which the loader cannot see."""
    new_links: tuple[tuple[Address, AccountObject, str], ...] = ()
    """The linked objects that the stack lacks, each with its new address and its value for `existing`."""


class Skipped(NamedTuple):
    """A change on Runpod that is not pulled."""

    address: Address
    path: str
    reason: str
    remedy: str = ""


class CannotPullError(Exception):
    """Its arguments are the reason and, if the user can do something about it, the remedy."""


def causes_of(planned: Planned) -> dict[str, Cause]:
    """Return why each field differs from Runpod, including the fields that an apply leaves alone."""
    found = [each for each in (planned.write, planned.left_alone) if each and planned.live]
    return {change.path: change.cause for each in found for change in each.fields}


def link_to(target: Address, user: Address) -> str:
    """Within a module a link is a key. A link from a module to anything outside it must be a reference."""
    if target.module == user.module:
        return target.step
    return f"${{{target}}}" if user.module else target.link


class Drift:
    """Turns the live values of one stage into values for its tables."""

    def __init__(
        self, api: Api, context: Context, planned: Mapping[Address, Planned], in_use: Iterable[Address], earlier: Fields
    ) -> None:
        """`earlier` has the fields that were edited by an earlier pull, and not by the user."""
        self._earlier = earlier
        self._context = context
        self._planned = planned
        self._credentials = CredentialDetector(api, context.account)
        self._keys = KeyChooser(context.stack, in_use)
        self._addresses = {(each.kind.name, each.live.id): at for at, each in planned.items() if each.live}
        self._newly_linked: dict[Address, AccountObject] = {}
        self._references = {
            attribute_of(each.kind, each.live, attribute, ""): f"${{{address}.{attribute}}}"
            for address, each in planned.items()
            if each.live and each.kind in required_providers()
            for attribute in attributes_of(each.kind)
        }
        """By its text, each attribute that stands for a secret in an env value."""

    def of(self, planned: Planned) -> Iterator[WantedValue | Skipped]:
        for path in changed_paths(planned, self._earlier):
            try:
                yield self.wanted(planned, path)
            except CannotPullError as error:
                yield Skipped(planned.address, _safe_path(planned.kind, path), *error.args)

    def wanted(self, planned: Planned, path: str) -> WantedValue:
        assert planned.live
        spec, live = planned.kind.field(path), planned.live.values.get(path)
        self._refuse(planned, spec, path, live)
        if live is None:
            return WantedValue(
                planned.address, path, (), None, needs_unset=self._is_in_existing_template(planned, path)
            )
        try:
            shown = spec.type.show(live, DisplayNames(self._context.account.catalog))
            shown = spec.type.live_form(shown) if path == NAME.path else shown
            value = spec.type.parse(_as_loaded(shown))
        except BadValueError:
            raise CannotPullError(NOT_EXPRESSIBLE) from None
        if spec.keys and live in self._references:
            return WantedValue(planned.address, path, (self._references[live],), value)
        self._refuse_credentials(planned, spec, path, shown)
        if spec.link:
            return self._linked(planned.address, spec, live, value)
        return WantedValue(planned.address, path, (escaped(_as_loaded(shown)),), value)

    def _is_in_existing_template(self, planned: Planned, path: str) -> bool:
        template = self._planned.get(planned.resource.template) if planned.resource.template else None
        return bool(template and template.resource.existing and path in template.values)

    def _refuse(self, planned: Planned, spec: Field, path: str, live: Any) -> None:
        if isinstance(live, Carrier) or isinstance(planned.values.get(path), Code):
            raise CannotPullError("code is never read back", "Make the change in your files, and apply.")
        if spec is WEIGHTS:
            remedy = "Apply puts them back. To deploy other weights, edit `weights` and apply."
            raise CannotPullError("weights are pinned in the lock file, and never read back", remedy)
        if spec.waits_for_release and (need := cuda_need(planned.values)) and cuda_from(need.version, live) != live:
            raise CannotPullError(f"{need.cause} needs CUDA {need.version} or later", "Apply puts the limit back.")
        if not spec.readable:
            raise CannotPullError("Runpod does not give out its value", _AT_ITS_SOURCE)
        if causes_of(planned).get(path) == Cause.BOTH and (planned.address, path) not in self._earlier:
            self._refuse_missing_variable(planned.address, path)
            remedy = "To take Runpod's value, undo that edit and pull again."
            raise CannotPullError("the stack has an edit of its own there that is not applied yet", remedy)
        if _is_pinned(planned, spec) and (not Reference.of(live or "").digest or fault(live)):
            raise CannotPullError(
                "with `pin` the stack deploys a digest, and Runpod has none", "Write the tag, and apply."
            )
        if planned.values.get(path) is UNKNOWN:
            raise CannotPullError("what the stack says there is only known after an apply", _BY_HAND)
        if live is None and not spec.clearable:
            raise CannotPullError("Runpod does not report it just now", "Pull again later.")

    def _refuse_missing_variable(self, address: Address, path: str) -> None:
        """Without a --var that the last apply had, a field looks edited although the file has not changed."""
        stack = self._context.stack
        for name, earlier in given.in_force(self._context.state, stack).items():
            effects = stack.variable_effects.get(name, {})
            # An empty set of paths stands for the whole resource.
            is_affected = address in effects and (path in effects[address] or not effects[address])
            if is_affected and stack.variables[name].origin == Origin.FILE:
                values = (
                    without_secrets("", each) for each in (earlier.value, earlier.partial_value) if each is not None
                )
                flags = " or ".join(f"`--var {shlex.quote(f'{name}={as_typed(value)}')}`" for value in values)
                reason = f"it was deployed with another value of the variable `{name}` than the file has"
                raise CannotPullError(reason, f"Pull again with {flags}.")

    def _refuse_credentials(self, planned: Planned, spec: Field, path: str, shown: Any) -> None:
        assert planned.record
        hashes = planned.record.fields.get(path)
        # Every env value of someone else's template is hashed as a secret, whatever it is.
        was_secret = hashes and is_fingerprint(hashes.applied) and not self._is_in_existing_template(planned, path)
        if planned.resource.secret_paths.get(path) or was_secret:
            raise CannotPullError("the stack takes it from a secret or the environment", _AT_ITS_SOURCE)
        name, text = spec.key_in(path) if spec.keys else "", " ".join(texts_in(shown))
        if re.search("[\ud800-\udfff]", name + text):
            raise CannotPullError("it is not valid text")
        # Text that replaced a secret's placeholder is most likely the secret itself.
        had, has = (_names_a_secret(planned.kind, path, value) for value in (planned.values.get(path), shown))
        is_free_text = spec.type.is_text and not (spec.required or spec.link)
        if (
            (spec.keys and had and not has)
            or (
                is_free_text
                and (self._credentials.may_be_credential(name, text) or _safe_path(planned.kind, path) != path)
            )
            or self._credentials.has_known_credential(name)
            or self._credentials.has_known_credential(text)
            or self._credentials.has_obvious_credential([name, shown])
        ):
            raise CannotPullError(CREDENTIAL, "Add it by hand, with any secret in a [secret] or ${env.NAME}.")

    def _linked(self, user: Address, spec: Field, live: Any, value: Any) -> WantedValue:
        account = self._context.account
        targets = {id: self._address_of(KINDS[spec.link], id) for id in ([live] if isinstance(live, str) else live)}
        shown = spec.type.show(
            live, DisplayNames(account.catalog, {id: link_to(at, user) for id, at in targets.items()})
        )
        shown = {key: escaped(item) for key, item in shown.items()} if isinstance(shown, dict) else shown
        new = ((at, self._newly_linked[at]) for at in targets.values() if at in self._newly_linked)
        new_links = tuple((at, found, name_or_id_of(found, account)) for at, found in new)
        return WantedValue(user, spec.path, (shown,), value, new_links=new_links)

    def _address_of(self, kind: Kind, id: str) -> Address:
        if (kind.name, id) not in self._addresses:
            if not ((live := self._context.account.find(kind, id)) and live.is_understood):
                is_listed = kind.name in self._context.account.objects
                why = "is gone or cannot be read" if is_listed else "this API key may not list"
                raise CannotPullError(f"it names a {kind.name} that {why} ({id})")
            if self._credentials.has_known_credential(live.name):
                raise CannotPullError(f"the name of its {kind.name} may hold a credential", _BY_HAND)
            address = self._addresses[kind.name, id] = Address.of(
                kind.name, self._keys.fresh(AccountObject(kind, live))
            )
            self._newly_linked[address] = AccountObject(kind, live)
        return self._addresses[kind.name, id]


def changed_paths(planned: Planned, earlier: Fields) -> list[str]:
    """Return the fields that have drifted, and then the keys that someone has added, which a plan ignores."""
    if not (planned.is_managed and planned.live and planned.record):
        return []
    kind, causes = planned.kind, causes_of(planned)
    added = (
        path
        for path in kind.paths(planned.live.values)
        if kind.is_key(path) and not kind.field(path).is_platform_key(path)
        if not (path in planned.values or path in planned.record.fields or path in causes)
        if not covers(planned.resource.ignore, path)
    )
    # A plan sees an edit when the console changes a pulled value back, or changes a pulled key at all.
    drifted = (path for path, cause in causes.items() if cause != Cause.EDIT or (planned.address, path) in earlier)
    return [*drifted, *added]


def _is_pinned(planned: Planned, spec: Field) -> bool:
    kind = planned.kind
    return (
        isinstance(kind, RunsImage) and spec.path == kind.image_field.path and kind.is_pinned(planned.resource.options)
    )


def _names_a_secret(kind: Kind, path: str, value: Any) -> bool:
    return isinstance(value, str) and any(wanted_by(kind, {path: value}))


def _safe_path(kind: Kind, path: str) -> str:
    """Return the path with no secret in it. If `KEY=value` was pasted as a name, the key holds the value."""
    if not kind.is_key(path):
        return path
    spec = kind.field(path)
    name, equals, _ = spec.key_in(path).partition("=")
    return f"{spec.path}.{MASK if looks_like_credential('', name) else name + equals}"


def _as_loaded(shown: Any) -> Any:
    """Convert a value to the types that the loader gives."""
    if isinstance(shown, dict):
        return {key: _as_loaded(item) for key, item in shown.items()}
    if isinstance(shown, list):
        return [_as_loaded(item) for item in shown]
    if isinstance(shown, float):
        return Decimal(repr(round(shown, 3)))
    return str(shown) if isinstance(shown, str) else shown
