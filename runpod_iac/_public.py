"""The Python API: the same use cases as the command line, behind a small surface."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._events import Event, Outcome
from runpod_iac._redaction.masker import masking
from runpod_iac._structs import evolve

# The functions import the engine when they are called. Every command imports this module, and most need far less.
if TYPE_CHECKING:
    from runpod_iac._commands.invoke.from_python import Handle
    from runpod_iac._deploy.review import Review
    from runpod_iac._deploy.session import Session, Settings
    from runpod_iac._plan.as_json import ChangeJson, CostJson, LeftAloneJson, PlanJson
    from runpod_iac._stack.model import Stack as LoadedStack


class ApplyError(RpctlError):
    """An apply began and did not end well. `outcome` says what failed and what is left."""

    def __init__(self, outcome: Outcome) -> None:
        lines = [": ".join(filter(None, [failure.address, failure.message])) for failure in outcome.failures]
        lines += [f"{left.address} ({left.id}) {left.message}" for left in outcome.leftovers]
        super().__init__(
            "\n".join(lines), "Changes rolled back." if outcome.status == "rolled-back" else "Apply again."
        )
        self.outcome = outcome


class Stack:
    """A stack that has been loaded and checked offline. Make one with `load`."""

    def __init__(self, settings: Settings) -> None:
        from runpod_iac._deploy.session import Session

        session = Session(settings)
        self._desired = session.load()
        is_own = not (settings.state or session.environ.get("RPCTL_STATE"))
        self._settings = evolve(settings, state=session.state_place(self._desired), state_is_own=is_own)
        self.name: str = self._desired.name
        self.stage: str = self._desired.stage
        self.addresses: list[str] = [str(address) for address in self._desired.resources]


class Plan:
    """What an apply would do. Make one with `plan`. The attributes are those of `rpctl plan --json`."""

    def __init__(self, stack: Stack, review: Review, shown: PlanJson) -> None:
        self._stack = stack
        self._review = review
        self.changes: list[ChangeJson] = shown["changes"]
        self.left_alone: list[LeftAloneJson] = shown["left_alone"]
        self.notes: list[str] = shown["notes"]
        self.cost: CostJson = shown["cost"]


class Job:
    """A job on a queue endpoint. Make one with `spawn` or `job`. It runs on if your program ends."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.id: str = handle.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> str:
        """Runpod's word: IN_QUEUE, IN_PROGRESS, COMPLETED, FAILED, CANCELLED or TIMED_OUT."""
        return self._handle.status()

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the output. Raises RpctlError if the job fails, and TimeoutError after `timeout` seconds."""
        return self._handle.result(timeout)

    def stream(self) -> Iterator[Any]:
        """Yield what a generator yields, as it comes, or else the one output. Runpod hands out each chunk once."""
        return self._handle.stream()

    def cancel(self) -> None:
        """Ask Runpod to stop the job, which can take 20 seconds if it is running. An ended job stays as it is."""
        self._handle.cancel()


def load(
    path: str | os.PathLike[str] = "stack.toml",
    *,
    stage: str | None = None,
    vars: Mapping[str, object] | None = None,
    vars_from: str | None = None,
    env_files: Iterable[str | os.PathLike[str]] = (),
    state: str | None = None,
    profile: str | None = None,
    sandbox: bool = False,
) -> Stack:
    """Read a stack file or its folder. Raises StackError with every problem."""
    from runpod_iac._deploy.session import Settings

    with masking():
        given = {name: _as_text(name, value) for name, value in (vars or {}).items()}
        files = tuple(Path(file).absolute() for file in _several(env_files))
        return Stack(Settings(Path(path).absolute(), stage, given, files, profile, sandbox, state, vars_from=vars_from))


def plan(
    stack: Stack,
    *,
    target: Iterable[str] = (),
    exclude: Iterable[str] = (),
    allow_delete: Iterable[str] = (),
    adopt: bool = False,
    destroy: bool = False,
    allow_older: bool = False,
) -> Plan:
    """Compare the stack with the state and with Runpod. It takes no lock and writes nothing."""
    from runpod_iac._deploy.deploy import StackGoal
    from runpod_iac._deploy.review import Review
    from runpod_iac._deploy.session import Session
    from runpod_iac._plan.as_json import plan_json
    from runpod_iac._plan.context import Options

    options = Options(_several(target), _several(exclude), _several(allow_delete), adopt, destroy, allow_older)
    with masking() as masker, Session(stack._settings) as session:
        ledger = session.ledger(stack._desired)
        # The stack may be planned again after other applies. Each plan keeps the variables that it was made with.
        stack = copy(stack)
        stack._desired = stack._desired if destroy else session.renewed(stack._desired, ledger)
        goal = StackGoal(stack._desired, options)
        proposal = goal.propose(session, session.api(goal.stack), ledger)
        return Plan(stack, Review.of(proposal, ledger), masker.value(plan_json(proposal.plan)))


def apply(
    plan: Plan,
    *,
    on_event: Callable[[Event], None] | None = None,
    rollback: bool = True,
    skip_checks: bool = False,
    parallelism: int = 16,
    wait_timeout: float = 900,
    lock_timeout: float = 0,
) -> Outcome:
    """Do what the plan says and no more. Raises ApplyError if that fails, and another RpctlError if it never began."""
    from runpod_iac._deploy.deploy import deploy
    from runpod_iac._deploy.review import ReviewedGoal
    from runpod_iac._deploy.session import Session

    if parallelism < 1:
        raise ValueError("parallelism must be 1 or more")
    goal = ReviewedGoal(plan._stack._desired, plan._review)
    settings = evolve(
        plan._stack._settings, parallelism=parallelism, wait_timeout=wait_timeout, lock_timeout=lock_timeout
    )
    crashes: list[Exception] = []
    one_at_a_time = threading.RLock()

    def listener(event: Event) -> None:
        # A fault in the caller's callback must not leave a step, or its undo, half done.
        with one_at_a_time:
            try:
                if on_event and not crashes:
                    on_event(masker.value(event))
            except Exception as error:
                crashes.append(error)

    with masking() as masker, Session(settings, listener) as session:
        outcome = masker.value(deploy(session, goal, rollback=rollback, skip_checks=skip_checks).outcome)
    if not outcome.ok:
        raise ApplyError(outcome)
    if crashes:
        raise crashes[0]
    return outcome


def invoke(
    stack: Stack | str | os.PathLike[str], address: str, input: Mapping[str, Any], *, wait_timeout: float = 900
) -> Any:
    """Send one job to a queue endpoint, and return its output. Raises RpctlError if the job fails.

    Given a path in place of a loaded stack, it needs none of the stack's secrets. A task that is a function runs in a
    new pod.
    """
    from runpod_iac._commands.invoke.from_python import call

    with _opened(stack, wait_timeout) as (session, loaded), session:
        if loaded.tasks:
            from runpod_iac._commands.run.from_python import call_task, task_named

            if task := task_named(loaded, address):
                return call_task(session, task, input)
        return call(session, loaded, address, input)


def map(
    stack: Stack | str | os.PathLike[str],
    address: str,
    inputs: Iterable[Mapping[str, Any]],
    *,
    return_exceptions: bool = False,
    wait_timeout: float = 900,
) -> Generator[Any, None, None]:
    """Call a queue endpoint with each input, and yield the outputs in order. The inputs are read as they are needed.

    An input that fails raises RpctlError, or with `return_exceptions` yields it. Closing the iterator cancels the rest.
    """
    from runpod_iac._commands.invoke.from_python import map_inputs

    with _opened(stack, wait_timeout) as (session, loaded):
        return map_inputs(session, loaded, address, inputs, return_exceptions)


def spawn(
    stack: Stack | str | os.PathLike[str], address: str, input: Mapping[str, Any], *, wait_timeout: float = 900
) -> Job:
    """Send one job to a queue endpoint, and return as soon as Runpod has accepted it."""
    from runpod_iac._commands.invoke import from_python

    with _opened(stack, wait_timeout) as (session, loaded):
        return Job(from_python.spawn(session, loaded, address, input))


def job(stack: Stack | str | os.PathLike[str], address: str, id: str, *, wait_timeout: float = 900) -> Job:
    """Find a job again by its id, also from another program. Runpod keeps a result for 30 minutes."""
    from runpod_iac._commands.invoke.from_python import find_job

    with _opened(stack, wait_timeout) as (session, loaded):
        return Job(find_job(session, loaded, address, id))


@contextmanager
def _opened(stack: Stack | str | os.PathLike[str], wait_timeout: float) -> Iterator[tuple[Session, LoadedStack]]:
    """The session is left open, because a job or an iterator may go on using it."""
    from runpod_iac._deploy.session import Session, Settings
    from runpod_iac._stack.loader import NAMES_ONLY

    settings = stack._settings if isinstance(stack, Stack) else Settings(Path(stack).absolute())
    with masking():
        session = Session(evolve(settings, wait_timeout=wait_timeout))
        yield session, stack._desired if isinstance(stack, Stack) else session.load(NAMES_ONLY)


def _as_text(name: str, value: object) -> str:
    from runpod_iac._toml.writing import to_toml

    try:
        return os.fspath(value) if isinstance(value, str | Path) else to_toml(value)
    except TypeError:
        remedy = "Give text, a number, a boolean, or a list or dict of those."
        raise StackError([Problem(f"the variable `{name}` cannot take that value", remedy)]) from None


def _several(items: Any) -> tuple[Any, ...]:
    return (items,) if isinstance(items, str | os.PathLike) else tuple(items)
