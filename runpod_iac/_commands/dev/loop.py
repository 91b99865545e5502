"""Live development: a private stage that follows the files for as long as the command runs."""

from __future__ import annotations

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Protocol

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._commands.dev.file_watcher import FileWatcher
from runpod_iac._commands.dev.interrupts import Interrupts
from runpod_iac._commands.dev.old_workers import retire_old_workers
from runpod_iac._commands.dev.ownership import DevGoal, Ownership
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.deploy import Applied
from runpod_iac._deploy.goal import Goal
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError
from runpod_iac._events import Listener, Outcome
from runpod_iac._files import display_path
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.health.fleet import HasWorkers
from runpod_iac._kinds.schema.capabilities import HasLogs
from runpod_iac._plan.context import Options
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.person import user_name
from runpod_iac._structs import evolve
from runpod_iac._wording import listed
from runpod_iac._workloads.dev_progress import PREFIX, DevProgress
from runpod_iac._workloads.logs import Follower, Logged, Workload

_MAX_USER_LENGTH = 32
_BACKFILL = 20
_POLL_SECONDS = 0.05
_MAX_POLLING_SHARE = 0.1
"""The largest share of CPU time that `dev` spends on polling files, however many there are."""
_MAX_NAMED = 5
_MIN_LOCK_WAIT = 30.0
_NOT_DESTROYED = 5


class Console(Protocol):
    """What `dev` shows and asks."""

    listener: Listener

    @property
    def is_confirmed(self) -> bool:
        """Whether the user has agreed to an apply, and that apply has begun."""

    @property
    def is_closed(self) -> bool: ...

    def deploy(self, session: Session, goal: Goal, on_planned: Callable[[], None]) -> Applied: ...

    def show_logs(self, lines: Iterable[Logged]) -> None: ...

    def show_error(self, error: RpctlError) -> None: ...

    def show_left_running(self, what: str) -> None: ...


def private_stage(user: str) -> str:
    plain = re.sub(r"[^a-z0-9_]+", "-", user.lower()).strip("-")
    if not user.isascii() or not plain or len(plain) > _MAX_USER_LENGTH:
        # The dropped characters may be the only difference between two users' names.
        digest = hashlib.sha256(user.encode(errors="replace")).hexdigest()[:6]
        plain = f"{plain[:_MAX_USER_LENGTH]}-{digest}".strip("-")
    return PREFIX + plain


class Development:
    """One run of `dev`. However it ends, it destroys what it created or tells the user what is still running."""

    def __init__(self, settings: Settings, console: Console) -> None:
        if settings.stage and not settings.stage.startswith(PREFIX):
            raise RpctlError(
                f"`dev` applies without asking and destroys on exit, so it will not use the stage {settings.stage}.",
                f"Leave out --stage, or name one that starts with {PREFIX}",
            )
        self._settings = evolve(
            settings, stage=settings.stage or private_stage(user_name()), real_time=True, follows_file=True
        )
        self._console = console
        self._session = Session(self._settings, console.listener)
        """The session of the last stack that could be planned.

        It can destroy the stage even if the files are broken.
        """
        self._stack: Stack | None = None
        self._watcher = FileWatcher(self._session.path, settings.env_files)
        self._workloads: list[Workload] = []
        self._secrets: set[str] = set()
        self._ownership = Ownership()
        self._declared: set[Address] = set()
        """Every address that the stack has had since the command began."""
        self._host = Session(self._settings, console.listener)
        """This session lasts for the whole command, which keeps the sandbox's workers running."""
        self._progress = DevProgress(self._host, str(self._settings.stage))

    def run(self, *, keep: bool) -> int:
        with Interrupts() as interrupts, self._host, closing(self._progress):
            try:
                self._apply()
                self._settings = evolve(self._settings, lock_timeout=max(self._settings.lock_timeout, _MIN_LOCK_WAIT))
                self._follow(interrupts)
            except BaseException as error:
                if not self._console.is_confirmed:
                    raise
                if not isinstance(error, KeyboardInterrupt):
                    self._finish(keep)
                    raise
            if interrupts.is_repeated and not keep:
                self._console.show_left_running(str(self._settings.stage))
                return _NOT_DESTROYED
            return self._finish(keep)

    def _apply(self) -> None:
        is_live = False
        try:
            is_live = self._deploy_files()
        finally:
            self._progress.note_save(is_live=is_live)

    def _deploy_files(self) -> bool:
        """Apply the files, and return whether they are now live."""
        self._watcher.mark()
        # A new session reads the env files again.
        with Session(self._settings, self._console.listener) as session:
            session.on_read = self._watcher.add
            stack = session.load()
            if not self._stack:
                self._progress.begin()
                self._ownership = Ownership(self._progress.created())
            self._watcher.follow_code(partial(attach.watched, session, stack))
            with_code = attach.with_code(stack.resources.values())
            if attach.with_code(stack.applied.values()) or any(
                "weights" in each.values for each in stack.applied.values()
            ):
                self._host.host_sandbox_code()
            self._secrets.update(stack.secrets.values())
            if self._stack and session.store(stack).location != self._session.store(self._stack).location:
                remedy = "Undo the edit, or end `dev` and start it again."
                raise RpctlError("This edit moves the state, which would strand what is running.", remedy)

            def remember() -> None:
                self._session, self._stack = session, stack

            goal = DevGoal(stack, self._ownership, lambda state: self._apply_options(session, stack))
            applied = self._console.deploy(session, goal, remember)
            self._ownership.after_apply(applied.state)
            self._progress.note_created(self._ownership.created_ids)
            records = applied.state.resources
            self._workloads = [
                Workload(address, record.id)
                for address, record in records.items()
                if isinstance(kind_of(address), HasLogs)
            ]
            # Scaling to zero is an outage, which is acceptable only for an endpoint that is this user's own.
            for resource in with_code:
                record = records.get(resource.address)
                if isinstance(resource.kind, HasWorkers) and record and record.id in self._ownership.created_ids:
                    self._retire_old_workers(session, stack, resource.address, record.id)
            return applied.outcome.status not in ("rolled-back", "incomplete")

    def _apply_options(self, session: Session, stack: Stack) -> Options:
        foreign = sorted(self._ownership.foreign)
        self._declared.update(stack.resources, *(each.former_addresses for each in stack.resources.values()))
        # Nobody reviews the plan of a save, so a save must not delete what another clone has added.
        added = [address for address in foreign if address not in self._declared] if self._stack else []
        if foreign and not self._stack:
            session.say(
                f"The stage {stack.stage} already has {listed(foreign)}, which no `dev` in this folder "
                "created. Saves are applied to it, but it is not destroyed on exit."
            )
        elif added:
            session.say(f"Someone else added {listed(added)} to the stage, so this save leaves that as it is.")
        # `dev` follows the files, even if they change because an older branch was checked out.
        # A watch would hold up each save for minutes, and a private stage has no real jobs.
        return Options(excludes=tuple(added), allow_older=True, skip_watches=True)

    def _retire_old_workers(self, session: Session, stack: Stack, address: Address, endpoint_id: str) -> None:
        try:
            retire_old_workers(session, stack, session.api(stack), address, endpoint_id)
        except RpctlError as error:
            self._console.show_error(error)

    def _follow(self, interrupts: Interrupts) -> None:
        with ExitStack() as opened:
            session = opened.enter_context(Session(self._settings, self._console.listener))
            api = session.api(self._stack)
            follower = opened.enter_context(Follower(api, self._workloads, _BACKFILL))
            for resource in attach.with_code(self._stack.resources.values() if self._stack else ()):
                if isinstance(resource.kind, HasWorkers):
                    session.say(f"To call it from another terminal: {advice.command('invoke', resource.address)}")
                    break
            while not interrupts.has_any:
                session.say(f"Watching {display_path(session.path)} and what it reads. Ctrl-C ends the session.")
                if not (saved := self._stream_until_saved(api, follower)):
                    return
                more = f" and {len(saved) - _MAX_NAMED} more" if len(saved) > _MAX_NAMED else ""
                session.say(f"{', '.join(saved[:_MAX_NAMED])}{more} changed.")
                try:
                    self._apply()
                except RpctlError as error:
                    self._console.show_error(error)
                    session.say("What is running was left as it is.")
                api.redact = api.redact.including(self._secrets)
                follower.follow(self._workloads)

    def _stream_until_saved(self, api: Api, follower: Follower) -> list[str]:
        has_logs, next_poll = True, time.monotonic()
        while not self._console.is_closed:
            try:
                if has_logs:
                    self._console.show_logs(follower.poll(_POLL_SECONDS))
                else:
                    api.sleep(_POLL_SECONDS)
            except RpctlError as error:
                self._console.show_error(error)
                api.say("Logs are off until the next save.")
                has_logs = False
            if time.monotonic() >= next_poll:
                began, moment, spent = time.monotonic(), time.time_ns(), time.thread_time()
                if changed := self._watcher.changed():
                    return list(dict.fromkeys(map(display_path, changed)))
                if self._watcher.is_unchanged:
                    self._progress.caught_up(moment)
                next_poll = began + max(_POLL_SECONDS, (time.thread_time() - spent) / _MAX_POLLING_SHARE)
        return []

    def _finish(self, keep: bool) -> int:
        self._progress.close()
        exit_code = 0 if keep else _NOT_DESTROYED
        if not keep:
            with suppress(Abandoned), stopping_on_signals(threading.Event()):
                try:
                    return self._destroy().exit_code
                except RpctlError as error:
                    self._console.show_error(error)
        self._console.show_left_running(str(self._settings.stage))
        return exit_code

    def _destroy(self) -> Outcome:
        assert self._stack
        # The env files may be broken by now, and the sandbox need no longer wait in real time.
        session = Session(evolve(self._settings, env_files=()), self._console.listener)
        session.settings, session.environ = evolve(self._settings, real_time=False), self._session.environ
        with session:
            stack = _last_saved_stack(session, self._stack)
            foreign: list[Address] = []

            def destroy_options(state: State) -> Options:
                # A task was started by `run`, which removes the task's pod itself.
                foreign.extend([*self._ownership.foreign, *(entry.address for entry in state.tasks)])
                session.say(f"Destroying {'what `dev` created in ' if foreign else ''}the stage {stack.stage}.")
                return Options(destroy=True, excludes=tuple(foreign), allow_older=True)

            goal = DevGoal(stack, self._ownership, destroy_options)
            outcome = self._console.deploy(session, goal, lambda: None).outcome
            if foreign:
                self._console.show_left_running(f"What `dev` did not create in {stack.stage}")
            return outcome


def _last_saved_stack(session: Session, planned: Stack) -> Stack:
    """Return the stack as last saved, if it loads, so that a new `protect` counts even if it was never applied."""
    with suppress(RpctlError):
        today = session.load(NAMES_ONLY)
        if (today.name, session.store(today).location) == (planned.name, session.store(planned).location):
            return today
    return planned
