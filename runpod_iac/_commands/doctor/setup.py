"""Checks the user's own setup: the stack, its state, the route to Runpod and the key."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runpod_iac import _advice as advice
from runpod_iac._api import credentials
from runpod_iac._api.client import Api
from runpod_iac._api.credentials import KEY_VARIABLE, ORIGIN_VARIABLE
from runpod_iac._api.errors import ApiError
from runpod_iac._api.network.report import describe_network
from runpod_iac._commands.doctor.report import Report, Result, fail, ok, skip, warn
from runpod_iac._deploy.session import Session
from runpod_iac._drafts.inventory import Inventory
from runpod_iac._drafts.stack_file import StackFile
from runpod_iac._errors import Problem, StackError, StateError
from runpod_iac._files import display_path
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import PerMember
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._live.identity import identify
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._wording import counted

_NEEDS = Needs(secrets=False, vars=False, resources=False, stage=False)
_OTHER_TOOLS_ORIGINS = (
    "RUNPOD_API_URL",
    "RUNPOD_REST_V2_URL",
    "RUNPOD_REST_API_URL",
    "RUNPOD_GRAPHQL_URL",
    "RUNPOD_ENDPOINT_BASE_URL",
    "RUNPOD_INVOKE_URL",
)
_MAX_PLACES = 5
_MIN_HIDDEN_LENGTH = 8


class Setup:
    """The first checks. Call them in the order of the methods, because each keeps what the later ones need."""

    def __init__(self, session: Session, report: Report) -> None:
        self._session = session
        self._report = report
        self._stack: Stack | None = None
        self._ledger: Ledger | None = None
        self._key = ""

    @cached_property
    def api(self) -> Api:
        return self._session.api(self._stack)

    @property
    def needed_kinds(self) -> set[Kind]:
        """The kinds that the stack declares, or still has in its state."""
        declared = [*self._stack.resources.values(), *self._stack.tasks.values()] if self._stack else []
        stored = self._ledger.state.entries() if self._ledger else []
        return {resource.kind for resource in declared} | {kind_of(entry.address) for entry in stored}

    def check_stack(self) -> Result:
        session, name = self._session, display_path(self._session.path)
        if not os.path.lexists(session.path):
            if session.settings.file and not os.path.isdir(session.settings.file):
                return fail(f"There is no stack file {name}.", "Check the path given with -f, or leave it out.")
            return skip(f"There is no {name}, and doctor needs none.")
        try:
            stack = self._stack = session.load(_NEEDS)
        except StackError as error:
            return _invalid_stack(name, error.problems)
        # Hiding a secret such as "1" would garble every count. The client masks short secrets in Runpod's errors.
        self._report.hide(secret for secret in stack.secrets.values() if len(secret) >= _MIN_HIDDEN_LENGTH)
        if stack.problems:
            return _invalid_stack(name, stack.problems)
        count = counted(len(stack.resources) + len(stack.tasks), "resource")
        return ok(f"{name} declares {count} for the stage {stack.stage}.")

    def check_state(self) -> Iterator[Result]:
        session, stack = self._session, self._stack
        if not stack:
            if os.path.lexists(session.path) or not (session.settings.state or session.environ.get("RPCTL_STATE")):
                yield skip("Without a stack there is no state to read.")
                return
            # A bucket can be checked before there is a stack, under the name that a new stack would get.
            stack = StackFile(session.inputs(_NEEDS)).stack
        ledger = self._ledger = session.ledger(stack)
        state, store = ledger.state, ledger.store
        where = display_path(Path(store.location)) if isinstance(store, LocalStore) else store.location
        held = counted(len(state.resources), "resource")
        yield ok(f"{where} holds {held}." if ledger.digest else f"There is no state yet at {where}.")
        if isinstance(store, LocalStore):
            folder = next(folder for folder in Path(store.location).absolute().parents if folder.exists())
            if not os.access(folder, os.W_OK):
                yield fail(f"{where} cannot be written.", "Make its folder writable, or keep the state elsewhere.")
        if state.pending or state.retired:
            yield warn(
                "An apply is running, or an earlier one left work unfinished.",
                f"{advice.quoted('plan')} shows what is left, and the next apply finishes it.",
            )

    def check_network(self) -> Iterator[Result]:
        environ = self._session.environ
        if self._session.settings.sandbox:
            yield skip("The sandbox uses no network.")
            return
        origin = credentials.find_origin(environ)
        route = describe_network(origin)
        if route.proxy_problem:
            yield fail(route.proxy_problem)
        elif origin.lower().startswith("https:"):
            yield ok(f"Requests go to {origin}. Proxy: {route.proxy}.")
            yield ok(f"Certificates come from {route.certificates}.")
        else:
            yield ok(f"Requests go to {origin} in plain HTTP, with no proxy and no certificates.")
        if route.certificate_problem:
            yield warn(route.certificate_problem)
        if not environ.get(ORIGIN_VARIABLE) and (others := [name for name in _OTHER_TOOLS_ORIGINS if name in environ]):
            yield warn(
                f"rpctl does not read {' or '.join(others)}, which other Runpod tools do.",
                f"To send rpctl somewhere else, set {ORIGIN_VARIABLE}.",
            )

    def check_key(self) -> Iterator[Result]:
        session = self._session
        if session.settings.sandbox:
            yield skip("The sandbox needs no key.")
            return
        key = credentials.locate_key(session.environ, session.settings.profile)
        self._key = key.value
        self._report.hide([key.value])
        yield ok(f"The key comes from {key.source}.")
        if key.file and os.name == "posix" and key.file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            yield warn("Other users of this machine may read the key file.", "Run `chmod 600 ~/.runpod/config.toml`.")
        if not key.file and "RUNPOD_POD_ID" in session.environ:
            yield warn(
                f"This is a pod, where Runpod sets {KEY_VARIABLE} to a key that can do little but end the pod.",
                f"Unless you have replaced it, run {advice.quoted('login')} and unset the variable.",
            )
        if key.file and not session.settings.profile and credentials.key_in_dotenv() not in ("", key.value):
            yield warn(".env has another key. Flash would use that one.", "For rpctl to use it, add --env-file .env.")

    def check_account(self) -> Result:
        try:
            account = identify(self.api)
        except ApiError as error:
            if error.status != 401:
                return fail(f"Couldn't reach Runpod: {error.message}", error.remedy)
            remedy = f"{credentials.why_rejected(self._key)} {error.remedy}".strip()
            return fail(f"Runpod refused the key: {error.message}", remedy)
        if not account.get("id"):
            return warn(
                "Runpod accepts the key, but does not say whose it is.",
                "Grant it account:read, so that rpctl notices when a state belongs to another account.",
            )
        return ok(f"Runpod accepts the key, for the account {account['id']}.")

    def check_ownership(self) -> Result:
        if not self._stack or not self._ledger or self._ledger.state.is_empty:
            return skip("There is no state to compare with the account.")
        try:
            # The inventory reads the account as a plan does, so it refuses the state for the same reasons.
            inventory = Inventory(self.api, self._stack, self._ledger, [])
        except StateError as error:
            return fail(error.message, error.remedy)
        missing = [
            address
            for address, record in inventory.state.resources.items()
            # This key cannot see a colleague's objects of such a kind.
            if not isinstance(kind := kind_of(address), PerMember) and not inventory.account.find(kind, record.id)
        ]
        if missing:
            return warn(
                f"The state holds what the account no longer has: {', '.join(missing)}.",
                f"{advice.quoted('plan')} shows what an apply would do about it.",
            )
        return ok("The state belongs to this account, and all that it holds is there.")


def _invalid_stack(name: str, problems: list[Problem]) -> Result:
    """A problem's message can quote a command or an env value, so only its place is given."""
    places = dict.fromkeys(f"{each.file}:{each.line}" if each.line else each.file or name for each in problems)
    return fail(
        f"The stack has {counted(len(problems), 'problem')}: see {', '.join(list(places)[:_MAX_PLACES])}.",
        f"{advice.quoted('validate')} says what is wrong.",
    )
