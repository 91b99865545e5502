"""The session that every command starts with. It opens the stack, the state and the API from the settings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._api.client import POD_URL, Api
from runpod_iac._api.credentials import find_key, find_origin
from runpod_iac._clock import Clock
from runpod_iac._deploy import remotes
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._events import Event, Listener
from runpod_iac._redaction import Redactor, credentials, masker
from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH
from runpod_iac._stack.loader import DEFAULT_FILE, Inputs, Needs, load, stack_file
from runpod_iac._stack.model import Remote, Stack
from runpod_iac._stack.read.files import environment
from runpod_iac._state.document import State
from runpod_iac._state.hashes import fingerprint
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.places import LOCAL, open_store, open_to_read
from runpod_iac._state.stores.store import Store

if TYPE_CHECKING:
    import httpx

    from runpod_iac._deploy.variables.remembered import RememberedVariables
    from runpod_iac._sandbox import StoredSandbox


DEFAULT_PARALLELISM = 16
_SANDBOX_ORIGIN = "https://sandbox.invalid"


class Settings(Struct, frozen=True):
    """The options that commands share."""

    file: Path | None = None
    stage: str | None = None
    vars: Mapping[str, str] = {}
    env_files: tuple[Path, ...] = ()
    profile: str | None = None
    sandbox: bool = False
    state: str | None = None
    parallelism: int = DEFAULT_PARALLELISM
    request_timeout: float = 60
    wait_timeout: float = 900
    lock_timeout: float = 0
    verbose: bool = False
    real_time: bool = False
    """If true, the sandbox does not skip waits. A command that runs until the user stops it needs this."""
    vars_from: str | None = None
    state_is_own: bool = False
    """`state` was taken from this stage's table in the file, so it does not apply to other stages."""
    follows_file: bool = False
    """A variable that is not given takes the file's value, whatever an earlier apply was given. `dev` sets this."""

    def as_options(self, stage_from_environment: str | None) -> list[advice.Option]:
        """The options with which another command reaches the same stack, stage and account."""
        stage = self.stage or stage_from_environment
        single = {"-f": self.file, "--stage": stage, "--state": self.state, "--profile": self.profile}
        return [
            *((flag, str(value)) for flag, value in single.items() if value),
            *(("--env-file", str(path)) for path in self.env_files),
            *(("--var", f"{name}={value}") for name, value in self.vars.items()),
            *([("--vars-from", self.vars_from)] if self.vars_from else []),
            *([("--sandbox",)] if self.sandbox else []),
        ]


def network() -> tuple[httpx.BaseTransport | None, Clock]:
    """The real network and the real time. Tests replace this function."""
    return None, Clock()


def sandbox_folder(stack_path: Path) -> Path:
    return stack_path.parent / ".rpctl" / "sandbox"


class Session:
    """Opens the stack, the state and the API for one command, and tells the masker about each secret."""

    def __init__(self, settings: Settings, listener: Listener = lambda event: None) -> None:
        self.settings = settings
        self.listener = listener
        self.path = stack_file(settings.file or Path(DEFAULT_FILE))
        self.environ = environment(settings.env_files)
        self.on_read: Callable[[list[Path], list[str]], None] = lambda files, includes: None
        """Called with the files that each load read or looked for. See `Inputs.on_read`."""
        self._remote_outputs: dict[Remote, dict[str, Any]] = {}
        self._apis: list[Api] = []
        self._masker = masker.current()
        self._masker.learn(
            [*credentials.in_environment(self.environ), *credentials.in_url(settings.state or "")],
            names=[str(path) for path in (self.path, *settings.env_files)] + [settings.profile or ""],
        )
        advice.set_options(settings.as_options(self.environ.get("RPCTL_STAGE")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._apis:
            self._apis.pop().close()
        if "_sandbox" in vars(self):
            self._sandbox.shut_down()

    def host_sandbox_code(self) -> None:
        """Run the sandbox's workers until this session ends, including those that other commands start."""
        if self.settings.sandbox:
            self._sandbox.stay()

    def host_sandbox_code_in_background(self) -> None:
        """Have the containers that this session starts in the sandbox run under a process that outlives it."""
        self._sandbox.hand_over_to_background()

    def say(self, message: str) -> None:
        self.listener(Event("note", message=message))

    def inputs(self, needs: Needs) -> Inputs:
        stage = self.settings.stage or self.environ.get("RPCTL_STAGE")
        disguise = cache(self._fake_secret) if self.settings.sandbox else None
        return Inputs(
            self.path,
            stage,
            self.settings.vars,
            self.environ,
            needs,
            disguise,
            recall=lambda stack, needs: self.remembered.recall(stack, needs),
            promoted_from=self.settings.vars_from,
            on_read=self.on_read,
            read_remote=self._read_remote,
        )

    @cached_property
    def remembered(self) -> RememberedVariables:
        from runpod_iac._deploy.variables.remembered import RememberedVariables

        return RememberedVariables(
            inputs=self.inputs,
            store=self.store,
            has_local_state=lambda stack: self.settings.sandbox or self.state_place(stack) == LOCAL,
            say=self.say,
            vars_from=self.settings.vars_from,
            state_is_own=self.settings.state_is_own,
            follows_file=self.settings.follows_file,
        )

    def _read_remote(self, stack: Stack, remote: Remote) -> dict[str, Any]:
        """The outputs are cached, because a command may load the stack many times and must see the same ones."""
        if remote not in self._remote_outputs:
            store, sandbox = self.remote_store(stack, remote), self.settings.sandbox
            self._remote_outputs[remote] = remotes.read_outputs(store, remote, sandbox=sandbox)
            if sandbox and Path(store.location).parent.resolve() != sandbox_folder(self.path).resolve():
                self.say(
                    f"remote.{remote.key} is in another folder, and each folder has a sandbox of its own. Its outputs "
                    "are read, but its objects do not exist here. To share one account, keep both stack files in one "
                    f"folder, or point both at {advice.quoted('sandbox serve')}."
                )
        return self._remote_outputs[remote]

    def load(self, needs: Needs | None = None) -> Stack:
        needs = needs or Needs()
        stack = load(self.inputs(needs))
        self._learn(stack)
        if self.settings.vars_from is not None and needs.resources and not (stack.remember or stack.has_pins):
            remedy = 'Name them under [stack], such as remember = ["tag"].'
            raise RpctlError("--vars-from takes the remembered variables, and this stack has none.", remedy)
        return stack

    def renewed(self, stack: Stack, ledger: Ledger) -> Stack:
        """Return the stack with the values that this state remembers now. Call it once the lock is held."""
        stack = self.remembered.refreshed(stack, ledger.state)
        self._learn(stack)
        return stack

    def _learn(self, stack: Stack) -> None:
        """Tell the masker about a stack. Every use of a stack calls this, since saved ones do not pass `load`."""
        fields = set[str]().union(*(resource.values for resource in stack.resources.values()))
        names = [stack.name, stack.stage, *stack.resources, *stack.tasks, *fields]
        self._masker.learn([*stack.redact.secrets, *credentials.in_url(stack.state or "")], names)

    @cached_property
    def _sandbox(self) -> StoredSandbox:
        from runpod_iac._sandbox import StoredSandbox

        return StoredSandbox(sandbox_folder(self.path), skip_waits=not self.settings.real_time)

    def _fake_secret(self, secret: str) -> str:
        """The sandbox keeps its account on disk, so it is never given a real secret."""
        salt = self._sandbox.call("GET", "/v2/account").json()["id"]
        return "stand-in-" + fingerprint(secret, salt).partition(":")[2]

    def api(self, stack: Stack | None = None, *, key: str | None = None) -> Api:
        """`key` is used in place of the one that the environment or the key file gives."""
        if stack:
            self._learn(stack)
        settings, (transport, clock) = self.settings, network()
        if settings.sandbox:
            origin, key = _SANDBOX_ORIGIN, self._sandbox.settings.api_key or "sandbox-key"
            transport, clock, pod_url = self._sandbox, self._sandbox.clock, origin + "/proxy/{id}-{port}"
        else:
            origin, key = find_origin(self.environ), key or find_key(self.environ, settings.profile)
            pod_url = self.environ.get("RPCTL_POD_URL", POD_URL)
        self._masker.learn([key])
        # The client shortens what it quotes, so it must know the other credentials as well.
        others = [secret for secret in self._masker.redactor.secrets if len(secret) >= DISTINCTIVE_LENGTH]
        api = Api(
            origin,
            key,
            clock=clock,
            redact=(stack.redact if stack else Redactor()).including(others),
            transport=transport,
            request_timeout=settings.request_timeout,
            wait_timeout=settings.wait_timeout,
            pod_url=pod_url,
            say=self.say,
            trace=self.say if settings.verbose else lambda message: None,
        )
        self._apis.append(api)
        return api

    def keyless_api(self, *, is_traced: bool = True) -> Api:
        """A client for registries and hubs, which the caller closes. It has no API key, so it cannot send one."""
        return Api(
            "",
            "",
            clock=network()[1],
            redact=self._masker.redactor,
            request_timeout=self.settings.request_timeout,
            trace=self.say if self.settings.verbose and is_traced else lambda message: None,
        )

    def state_place(self, stack: Stack) -> str:
        return self.settings.state or self.environ.get("RPCTL_STATE") or stack.state or LOCAL

    def store(self, stack: Stack, place: str | None = None) -> Store:
        self._learn(stack)
        if self.settings.sandbox:
            return LocalStore(sandbox_folder(self.path), self.path.stem, stack.stage)
        return open_store(place or self.state_place(stack), self.path, stack.name, stack.stage, self.environ)

    def remote_store(self, stack: Stack, remote: Remote) -> Store:
        """Open the store of the stage that `[remote.KEY]` names, for reading only."""
        if remote.place is None:
            return self.store(stack).of_stack(remote.stack, remote.stage)
        self._masker.learn(credentials.in_url(remote.place))
        sandbox = self.settings.sandbox
        if sandbox and re.match(r"git\Z|(git|s3):|[\w+.-]+://|[^/\s]+@[^/\s]+:", remote.place):
            try:
                return self.store(stack).of_stack(remote.stack, remote.stage)
            except StateError:
                message = "--sandbox reads no shared state, since the objects in it are on the real account."
                remedy = "Apply that stack with --sandbox too, and name its folder as `state`, for example in a stage."
                raise StateError(message, remedy) from None
        return open_to_read(remote.place, self.path, remote.stack, remote.stage, self.environ, sandbox=sandbox)

    def ledger(self, stack: Stack, once_fetched: Callable[[], None] = lambda: None) -> Ledger:
        """Read the state without locking it. See `Ledger` for `once_fetched`."""
        return self._open(stack, self.store(stack), once_fetched)

    def _open(self, stack: Stack, store: Store, once_fetched: Callable[[], None] = lambda: None) -> Ledger:
        ledger = Ledger(store, stack.name, stack.stage, once_fetched)
        self._masker.learn(names=[name for at, record in ledger.state.resources.items() for name in (at, record.id)])
        if not ledger.digest and not isinstance(store, LocalStore) and (local := self.store(stack, LOCAL)).read():
            migrate = advice.quoted("state migrate")
            self.say(f"{store.location} is empty, but {local.location} is not. {migrate} moves it.")
        elif store.was_retired():
            self.say(
                f"{store.location} is empty, because `state migrate` or `state rename` moved the state to another "
                "place. If this clone is out of date, pull the stack file that names that place before you apply."
            )
        return ledger

    @contextmanager
    def locked(self, stack: Stack, place: str | None = None) -> Iterator[Ledger]:
        store = self.store(stack, place)
        with store.lock(self.settings.lock_timeout, lambda holder: self.say(f"Waiting for the lock of {holder}.")):
            yield Ledger(store, stack.name, stack.stage) if place else self._open(stack, store)


_BRIEF_LOCK_WAIT = 2.0


def edit_if_free(store: Store, stack: Stack, edit: Callable[[State], None]) -> None:
    """Edit the state unless it is locked. Use this only for an edit that can be lost, such as a line of history."""
    with suppress(StateError), store.lock_if_free(_BRIEF_LOCK_WAIT):
        ledger = Ledger(store, stack.name, stack.stage)
        edit(state := ledger.state.copy())
        if state != ledger.state:
            ledger.save(state)
