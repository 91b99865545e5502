"""The transaction that an apply, a restart and a task all run in."""

from __future__ import annotations

import threading
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from functools import partial

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import explain
from runpod_iac._apply.scheduler import reverse, run_graph
from runpod_iac._apply.writes import WriteLog
from runpod_iac._errors import LockLostError, StoppedError
from runpod_iac._events import Event, Failure, Listener
from runpod_iac._state.document import Intent

Order = Mapping[Hashable, Collection[Hashable]]
"""For each node, the nodes that must finish first. A node without a step only carries order."""


class Step:
    """One unit of work, with its undo. A subclass keeps the two side by side."""

    action = ""
    """The name of the step in events. A step with no action reports its own progress."""
    verb = ""
    """For the message "Couldn't VERB ADDRESS"."""
    mostly_waits = False
    """Whether the step mostly sleeps. Such a step does not count against the limit on parallel writes."""

    def __init__(self, transaction: Transaction, address: Address) -> None:
        self.transaction = transaction
        self.address = address

    def intent(self) -> Intent | None:
        """What the state must say before the step runs, so that the next run can recover from a crash."""
        return None

    def do(self) -> str | None:
        """Returns the id of the object."""
        raise NotImplementedError

    def undo(self) -> None:
        """Called for every step that started, even if it failed. It must not raise."""

    def logs(self) -> list[str]:
        """Lines that explain a failure of `do`."""
        return []


class Transaction:
    """Runs steps in order and in parallel, and can undo them in reverse.

    Nothing is sent before its intent is saved, or after the lock is lost. No step starts after the first failure or an
    interrupt, and the log has the result of each write.
    """

    def __init__(self, api: Api, journal: Journal | None, listener: Listener, parallelism: int = 1) -> None:
        """Setting the stop event of `api` interrupts the transaction.

        With no journal it needs no lock and saves nothing.
        """
        self.halt = api.stop or threading.Event()
        self.api = api.stopped_by(self.halt).guarded_by(self._ensure_allowed)
        self.log = WriteLog(api.clock)
        self.parallelism = parallelism
        self.failures: list[Failure] = []
        self.errors: list[Exception] = []
        """The exception behind each failure."""
        self._journal = journal
        self._listener = listener
        self._order: Order = {}
        self._started: dict[Hashable, Step] = {}
        self._is_over = False

    @property
    def lost_lock(self) -> bool:
        return any(isinstance(error, LockLostError) for error in self.errors)

    def run(self, steps: Mapping[Hashable, Step], order: Order) -> None:
        """Raises only if the intents cannot be saved, and then nothing has been sent."""
        if self._journal:
            self._journal.write_ahead({step: intent for step in steps.values() if (intent := step.intent())})
        self._order = order
        work = {node: partial(self._do, node, step) for node, step in steps.items()}
        waiters = {node for node, step in steps.items() if step.mostly_waits}
        run_graph(order, work, self.parallelism, waiters, self.halt)

    def run_in_turn(self, *steps: Step) -> None:
        self.run({step: step for step in steps}, {step: steps[:index] for index, step in enumerate(steps)})

    def undo(self) -> None:
        run_graph(reverse(self._order), {node: step.undo for node, step in self._started.items()}, self.parallelism)

    def end(self) -> None:
        """End the run. Threads that are still running after a second Ctrl-C send and report nothing more."""
        self._is_over = True

    def tell(self, event: Event) -> None:
        """A listener that fails must not end a run halfway."""
        if not self._is_over:
            with suppress(Exception):
                self._listener(event)

    def _ensure_allowed(self) -> None:
        if self._is_over:
            raise LockLostError("the run has ended")
        if self._journal:
            self._journal.ledger.store.ensure_held()

    def _do(self, node: Hashable, step: Step) -> None:
        address = str(step.address)
        tell = self.tell if step.action else lambda event: None
        self._started[node] = step
        tell(Event("started", address, step.action))
        try:
            id = step.do()
        except StoppedError:
            tell(Event("failed", address, step.action, "stopped"))
        except Exception as error:
            was_interrupted = self.halt.is_set() and not self.errors
            # Add the error before halting, so that another failing step does not mistake the halt for an interrupt.
            self.errors.append(error)
            self.halt.set()
            message, remedy = explain(error, self.api)
            tell(Event("failed", address, step.action, message))
            # After an interrupt there may be little time left, and the rollback needs all of it.
            logs = [] if was_interrupted else _logs_of(step)
            # A step that looks after several resources has set its address to the one that failed.
            address = str(step.address)
            self.failures.append(Failure(address, f"Couldn't {step.verb} {address}: {message}", remedy, logs))
        else:
            tell(Event("done", address, step.action, id=id))


def _logs_of(step: Step) -> list[str]:
    # Logs only explain a failure, so an error while reading them must not block the rollback.
    with suppress(Exception):
        return step.logs()
    return []
