"""Checks the objects on the account: whether the key may list them, rpctl can read them, and they would import.

The report names an object by its kind and id, and a field by its path. Names and values stay out of it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.account import is_not_offered
from runpod_iac._commands.doctor.report import Result, fail, ok, skip, warn
from runpod_iac._drafts import corrections
from runpod_iac._drafts.credentials import CREDENTIAL
from runpod_iac._drafts.draft import Draft
from runpod_iac._drafts.drafter import Drafter
from runpod_iac._drafts.inventory import Inventory
from runpod_iac._drafts.keys import KeyChooser
from runpod_iac._drafts.selection import IMPORTABLE, ImportAll
from runpod_iac._drafts.stack_file import StackFile
from runpod_iac._errors import StackError
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._stack.loader import DEFAULT_FILE, NAMES_ONLY, Inputs
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._wording import counted

_SCOPES = {
    "secret": "secrets",
    "registry": "secrets",
    "ecr_delegation": "secrets",
    "ssh_key": "authentication",
    "volume": "volumes",
    "global_volume": "volumes",
    "template": "templates",
    "endpoint": "serverless",
    "pod": "pods",
    "cluster": "clusters",
}
_MAX_LISTED = 20
_REPORT_IT = "Upgrade rpctl. If that does not help, attach this report to a bug."


def scope_of(kind: Kind) -> str:
    return _SCOPES.get(kind.name, kind.list_key)


def is_needed(kind: Kind, needed: Collection[Kind]) -> bool:
    """Compare collections and not kinds, because a task is a pod."""
    return any(other.collection == kind.collection for other in needed)


class Listings:
    """The objects that the key may list. `check_scopes` reads them, and the other checks use them."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.objects: dict[Kind, list[Live]] = {}

    def check_scopes(self, needed: Collection[Kind]) -> Iterator[Result]:
        refused: dict[Kind, ApiError] = {}
        for kind in IMPORTABLE.values():
            try:
                self.objects[kind] = kind.list(self._api)
            except ApiError as error:
                refused[kind] = error
        if self.objects:
            kinds = ", ".join(kind.name for kind in self.objects) if refused else "every kind"
            yield ok(f"The key may read {kinds}. Reading cannot show what it may write.")
        for kind, refusal in refused.items():
            yield _why_unlisted(kind, refusal, is_needed(kind, needed))

    def check_understood(self) -> Iterator[Result]:
        found = [(kind, live) for kind, listed in self.objects.items() for live in listed]
        unreadable = [(kind, live) for kind, live in found if not live.is_understood]
        if not found:
            yield skip("The key sees nothing on the account.")
        elif not unreadable:
            yield ok(f"rpctl understands each object that the key sees ({len(found)}).")
        for kind, live in unreadable[:_MAX_LISTED]:
            yield fail(f"rpctl cannot read the {kind.name} {live.id}{_unreadable_parts(kind, live)}.", _REPORT_IT)
        if len(unreadable) > _MAX_LISTED:
            yield fail(f"rpctl cannot read {len(unreadable) - _MAX_LISTED} more.")

    def check_import(self) -> Iterator[Result]:
        if not any(live.is_understood for listed in self.objects.values() for live in listed):
            yield skip("There is nothing to import.")
            return
        try:
            drafts = self._import_in_memory()
        except StackError as error:
            # The problems quote the drafted tables, so they stay out of the report.
            yield fail(f"An import would stop with {counted(len(error.problems), 'problem')}.", _REPORT_IT)
            return
        limitations = [message for draft in drafts if (message := _import_limitation(draft))]
        yield ok(f"An import of {counted(len(drafts), 'object')} would give an empty plan.")
        yield from (warn(message) for message in limitations[:_MAX_LISTED])
        if len(limitations) > _MAX_LISTED:
            yield warn(f"{len(limitations) - _MAX_LISTED} more would be imported only in part.")

    def _import_in_memory(self) -> list[Draft]:
        """Import into a new stack with no state, so that the objects of the user's own stack are tried too."""
        with tempfile.TemporaryDirectory() as empty:
            file = StackFile(Inputs(Path(empty, "doctor", DEFAULT_FILE), needs=NAMES_ONLY))
            stack = file.stack
            ledger = Ledger(LocalStore(Path(empty), stack.path.stem, stack.stage), stack.name, stack.stage)
            request = ImportAll(list(self.objects), [])
            inventory = Inventory(self._api, stack, ledger, request.kinds)
            selection = request.select(inventory)
            selection.new = [found for found in selection.new if found.live.is_understood]
            drafts = Drafter(inventory, selection, KeyChooser(stack, [])).drafts()
            corrections.correct_drafts(file, inventory, drafts, selection.declared)
        return drafts


def _why_unlisted(kind: Kind, error: ApiError, is_needed: bool) -> Result:
    if not is_not_offered(error):
        return fail(f"Couldn't list each {kind.name}: {error.message}", error.remedy)
    scope = scope_of(kind)
    cause = f"The key may not read any {kind.name} ({scope}:read)"
    remedy = f"Grant it {scope}:read and {scope}:write in the Runpod console."
    if error.status != 403:
        cause, remedy = f"This Runpod does not offer the kind {kind.name}", "Remove it from the stack."
    return fail(f"{cause}, and the stack uses that kind.", remedy) if is_needed else skip(f"{cause}.")


def _unreadable_parts(kind: Kind, live: Live) -> str:
    """Name the keys of Runpod's JSON that cannot be read on their own, each with the type of its value."""
    parts = [
        f"`{key}` ({type(value).__name__})"
        for key, value in live.raw.items()
        if not kind.observe({"id": live.id, key: value}).is_understood
    ]
    return f", because of its {', '.join(parts)}" if 0 < len(parts) < len(live.raw) else ""


def _import_limitation(draft: Draft) -> str:
    """Say what an import would not manage, apart from the credentials that it leaves out on purpose."""
    kind, live = draft.found
    if any(spec.secret and spec.required for spec in kind.fields) or not live.is_understood:
        return ""
    if draft.why_existing:
        return f"The {kind.name} {live.id} would be used as `existing` and not managed: {draft.why_existing}."
    ignored = [f"{path} ({reason})" for path, reason in draft.ignored.items() if reason != CREDENTIAL]
    return f"The {kind.name} {live.id} would be imported without {', '.join(ignored)}." if ignored else ""
