"""What every use case starts from: the settings, and with them the stack, its store and the API."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from attrs import field, frozen

from runpod_iac import _advice as advice
from runpod_iac._api.client import POD_URL, Api
from runpod_iac._api.credentials import find_key, find_origin
from runpod_iac._clock import Clock
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._events import Event, Listener
from runpod_iac._redaction import Redactor, credentials, masker
from runpod_iac._redaction.matching import TELLING_LENGTH
from runpod_iac._stack.loader import DEFAULT_FILE, Inputs, Needs, load, stack_file
from runpod_iac._stack.model import Recalled, Remote, Stack
from runpod_iac._stack.read.files import environment
from runpod_iac._state.document import State
from runpod_iac._state.hashes import fingerprint
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.places import LOCAL, open_store, open_to_read
from runpod_iac._state.stores.store import Store

if TYPE_CHECKING:
    import httpx

    from runpod_iac._sandbox import StoredSandbox


DEFAULT_PARALLELISM = 16
_SANDBOX_ORIGIN = "https://sandbox.invalid"


@frozen
class Settings:
    """The options that commands share."""

    file: Path | None = None
    stage: str | None = None
    vars: Mapping[str, str] = field(factory=dict)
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
    """The sandbox does not skip waits, for a command that follows it for as long as the user likes."""
    vars_from: str | None = None
    state_is_own: bool = False
    """`state` is only where this stage's own file put it, so it says nothing about another stage."""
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
    """Opens the stack, the state and the API for one use case, and tells the masker each secret that it meets."""

    def __init__(self, settings: Settings, listener: Listener = lambda event: None) -> None:
        self.settings = settings
        self.listener = listener
        self.path = stack_file(settings.file or Path(DEFAULT_FILE))
        self.environ = environment(settings.env_files)
        self.on_read: Callable[[list[Path], list[str]], None] = lambda files, includes: None
        """It is told what each load read or looked for. See `Inputs.on_read`."""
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
        """Keep the sandbox's workers running for as long as this session, also those that other commands ask for."""
        if self.settings.sandbox:
            self._sandbox.stay()

    def say(self, message: str) -> None:
        self.listener(Event("note", message=message))

    def inputs(self, needs: Needs) -> Inputs:
        stage = self.settings.stage or self.environ.get("RPCTL_STAGE")
        disguise = cache(self._stand_in) if self.settings.sandbox else None
        return Inputs(
            self.path,
            stage,
            self.settings.vars,
            self.environ,
            needs,
            disguise,
            recall=self._recall,
            promoted_from=self.settings.vars_from,
            on_read=self.on_read,
            read_remote=self._read_remote,
        )

    def _recall(self, stack: Stack, needs: Needs) -> dict[str, Recalled] | None:
        from runpod_iac._deploy.variables.recall import recall

        return recall(self, stack, needs)

    def _read_remote(self, stack: Stack, remote: Remote) -> dict[str, Any]:
        """A command may load the stack many times, and every load must see the same outputs."""
        from runpod_iac._deploy.remotes import outputs_of

        if remote not in self._remote_outputs:
            self._remote_outputs[remote] = outputs_of(self, stack, remote)
        return self._remote_outputs[remote]

    def load(self, needs: Needs | None = None) -> Stack:
        stack = load(self.inputs(needs or Needs()))
        self._learn(stack)
        if (
            self.settings.vars_from is not None
            and not (stack.remember or stack.has_pins)
            and (needs or Needs()).resources
        ):
            remedy = 'Name them under [stack], such as remember = ["tag"].'
            raise RpctlError("--vars-from takes the remembered variables, and this stack has none.", remedy)
        return stack

    def renewed(self, stack: Stack, ledger: Ledger) -> Stack:
        """The stack, with what this state remembers now, and with what a variable would change unasked."""
        if stack.variables:
            from runpod_iac._deploy.variables.recall import renewed

            self._learn(stack := renewed(self, stack, ledger.state))
        return stack

    def _learn(self, stack: Stack) -> None:
        """A stack from the history or a saved plan does not come through `load`, so each use of one calls this."""
        fields = {path for resource in stack.resources.values() for path in resource.values}
        names = [stack.name, stack.stage, *stack.resources, *stack.tasks, *fields]
        self._masker.learn([*stack.redact.secrets, *credentials.in_url(stack.state or "")], names)

    @cached_property
    def _sandbox(self) -> StoredSandbox:
        from runpod_iac._sandbox import StoredSandbox

        return StoredSandbox(sandbox_folder(self.path), skip_waits=not self.settings.real_time)

    def _stand_in(self, secret: str) -> str:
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
        others = [secret for secret in self._masker.redactor.secrets if len(secret) >= TELLING_LENGTH]
        api = Api(
            origin,
            key,
            clock=clock,
            redact=(stack.redact if stack else Redactor()).knowing(others),
            transport=transport,
            request_timeout=settings.request_timeout,
            wait_timeout=settings.wait_timeout,
            pod_url=pod_url,
            say=self.say,
            trace=self.say if settings.verbose else lambda message: None,
        )
        self._apis.append(api)
        return api

    def state_place(self, stack: Stack) -> str:
        return self.settings.state or self.environ.get("RPCTL_STATE") or stack.state or LOCAL

    def store(self, stack: Stack, place: str | None = None) -> Store:
        self._learn(stack)
        if self.settings.sandbox:
            return LocalStore(sandbox_folder(self.path), self.path.stem, stack.stage)
        return open_store(place or self.state_place(stack), self.path, stack.name, stack.stage, self.environ)

    def remote_store(self, stack: Stack, remote: Remote) -> Store:
        """The store of a stage that `[remote.KEY]` names, to read."""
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

    def ledger(self, stack: Stack) -> Ledger:
        """The state as it is now, to read."""
        return self._open(stack, self.store(stack))

    def _open(self, stack: Stack, store: Store) -> Ledger:
        ledger = Ledger(store, stack.name, stack.stage)
        self._masker.learn(names=[name for at, record in ledger.state.resources.items() for name in (at, record.id)])
        if not ledger.digest and not isinstance(store, LocalStore) and (local := self.store(stack, LOCAL)).read():
            migrate = advice.quoted("state migrate")
            self.say(f"{store.location} is empty, but {local.location} is not. {migrate} moves it.")
        elif store.was_retired():
            self.say(
                f"{store.location} is empty, because `state migrate` moved the state to another place. "
                "If this clone is out of date, pull the stack file that names that place before you apply."
            )
        return ledger

    @contextmanager
    def locked(self, stack: Stack, place: str | None = None) -> Iterator[Ledger]:
        store = self.store(stack, place)
        with store.lock(self.settings.lock_timeout, lambda holder: self.say(f"Waiting for the lock of {holder}.")):
            yield Ledger(store, stack.name, stack.stage) if place else self._open(stack, store)


_BRIEF_LOCK_WAIT = 2.0


def edit_if_free(store: Store, stack: Stack, edit: Callable[[State], None]) -> None:
    """For an edit that may be lost, because a later run makes up for it or it is only a line of history."""
    with suppress(StateError), store.lock_if_free(_BRIEF_LOCK_WAIT):
        ledger = Ledger(store, stack.name, stack.stage)
        edit(state := ledger.state.copy())
        if state != ledger.state:
            ledger.save(state)
