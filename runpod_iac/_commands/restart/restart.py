"""Restarts workloads, so that they read their secrets and pull their images again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._apply.held_secrets import Version, held_now
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._commands.restart.rolling import AwaitRollout, Roll
from runpod_iac._commands.restart.steps import Restart, RestartPod, ScaleToZeroAndBack, save_worker_limits
from runpod_iac._commands.restart.targets import Choice, NotRestartableError, Targets, addresses_for
from runpod_iac._deploy.planning import read_context
from runpod_iac._deploy.recording import recorder
from runpod_iac._deploy.session import Session, edit_if_free
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StateError
from runpod_iac._events import Failure, Outcome
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import UsesQuota, quota_taken, wanted_by
from runpod_iac._live.account import Account
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve
from runpod_iac._wording import listed
from runpod_iac._workloads.lookup import Deployed, NoStateError, recorded_address
from runpod_iac._workloads.old_secrets import missing_secrets, old_secrets, read_versions

_MAX_ADDRESSES_IN_ADVICE = 8


class RestartOptions(Struct, frozen=True):
    stale: bool = False
    """Restart only the workloads that hold an old secret."""
    hard: bool = False
    """Scale endpoints to zero and back."""
    show: Callable[[Sequence[Deployed]], None] = lambda targets: None
    """Called with everything that will be restarted, if that includes a pod that the user did not name."""
    confirm: Callable[[], None] | None = None
    """Called after `show`, while no lock is held. It raises to cancel the restart."""


def loses_data(address: Address) -> bool:
    """A pod's restart wipes its container disk. An endpoint's workers are only replaced."""
    return not isinstance(kind_of(address), UsesQuota)


def restart(session: Session, stack: Stack, api: Api, typed: Sequence[str], options: RestartOptions) -> Outcome:
    """Restart the workloads that `typed` selects. After the first write, errors are reported in the outcome."""
    ledger = session.ledger(stack)
    addresses = addresses_for(typed, stack, ledger.state)
    if options.stale and not ledger.digest:
        raise NoStateError(stack, ledger)
    agreed = None
    if options.confirm and _includes_unnamed_pod(addresses, addresses):
        preview = _Run(session, _without_lock(api, stack, ledger, addresses), options, None)
        found = preview.choose(addresses)
        if preview.show_if_unnamed(addresses):
            options.confirm()
        # The user may take long to answer, so the state is read again. Only the objects that were shown are restarted.
        agreed, ledger = {each.live.id for each in found}, session.ledger(stack)
    if not all(map(loses_data, addresses)):
        with session.locked(stack) as ledger:
            context = read_context(api, stack, ledger, ())
            journal = Journal(context, context.state, ledger, api.clock)
            run = _Run(session, Targets(api, stack, context.state, context.account), options, journal)
            outcome = run.restart(addresses, agreed)
            if run.steps:
                run.record(journal.state, outcome)
                try:
                    journal.save(journal.state)
                except StateError as error:
                    api.say(f"{error.message} The next apply tidies the state.")
            return outcome
    # A pod's restart changes no setting, so it needs no lock.
    run = _Run(session, _without_lock(api, stack, ledger, addresses), options, None)
    outcome = run.restart(addresses, agreed)
    if run.steps:
        edit_if_free(ledger.store, stack, lambda latest: run.record(latest, outcome))
    return outcome


def _includes_unnamed_pod(addresses: Iterable[Address], choices: Mapping[Address, Choice]) -> bool:
    return any(loses_data(address) and not choices[address].is_named for address in addresses)


def _without_lock(api: Api, stack: Stack, ledger: Ledger, addresses: Mapping[Address, Choice]) -> Targets:
    """Read what a restart needs without taking the lock. A single object needs no listing of the account."""
    if len(addresses) > 1 or ledger.state.is_unfinished:
        context = read_context(api, stack, ledger, ())
        return Targets(api, stack, context.state, context.account)
    return Targets(api, stack, ledger.state, Account())


class _Run:
    """One restart of any number of objects. After the first failure no further one is begun."""

    def __init__(self, session: Session, targets: Targets, options: RestartOptions, journal: Journal | None) -> None:
        self.steps: list[Restart] = []
        """One step for each object."""
        self._session = session
        self._targets = targets
        self._options = options
        self._journal = journal
        self._versions: Mapping[str, Version] = {}
        api = targets.api.stopped_by(threading.Event())
        self._transaction = Transaction(api, journal, session.listener, session.settings.parallelism)
        self._readiness = Readiness(self._transaction.tell)

    def restart(self, addresses: Mapping[Address, Choice], agreed: set[str] | None) -> Outcome:
        """Restart the objects. If the user has confirmed a list, `agreed` holds the ids on that list."""
        targets = self._targets
        self.choose(addresses)
        if agreed is None:
            self.show_if_unnamed(addresses)
        elif late := [each.address for each in targets.found if each.live.id not in agreed]:
            targets.found = [each for each in targets.found if each.live.id in agreed]
            message = f"Not restarted, because of a change after the list was made: {listed(late)}."
            targets.refused.append(RpctlError(message, "Run the command again to see the new list."))
        if not targets.found and targets.refused:
            raise RpctlError("\n".join(error.message for error in targets.refused), targets.refused[0].remedy)
        if not targets.found and len(addresses) == len(targets.skipped) == 1 and not self._options.stale:
            return Outcome("unchanged", targets.skipped[0])
        for reason in targets.skipped:
            targets.api.say(reason)
        if not targets.found:
            nothing = "Nothing that rpctl can restart holds an old secret."
            return Outcome("unchanged", nothing if self._options.stale else "There is nothing to restart.")
        self.steps = list(map(self._step_for, targets.found))
        return self._outcome(self._carry_out())

    # Choosing what to restart

    def show_if_unnamed(self, addresses: Mapping[Address, Choice]) -> bool:
        found = self._targets.found
        if is_shown := _includes_unnamed_pod([each.address for each in found], addresses):
            self._options.show(found)
        return is_shown

    def choose(self, addresses: Mapping[Address, Choice]) -> list[Deployed]:
        targets, is_filtered = self._targets, self._options.stale
        objects, errors = [], {}
        for address in addresses:
            try:
                objects.append(targets.find(address))
            except NotRestartableError as error:
                errors[address] = error
        knows_secrets = self._read_versions(objects)
        for each in filter(self._is_stale, objects) if is_filtered else objects:
            try:
                lacks = missing_secrets(each.kind, each.live, self._versions) if knows_secrets else []
                is_required = addresses[each.address].is_required
                targets.add(each, is_required=is_required, lacks=lacks if self._rolls(each) else [])
            except NotRestartableError as error:
                errors[each.address] = error
        # If a glob matches nothing that is deployed, the user most likely meant another stage.
        found_nothing = not is_filtered and len(errors) == len(addresses)
        for address, refusal in errors.items():
            if addresses[address].is_required or found_nothing:
                raise refusal
            targets.skipped += [] if is_filtered else [f"{refusal.message} It is skipped."]
        return targets.found

    def _read_versions(self, objects: Sequence[Deployed]) -> bool:
        """Read the versions of the secrets that the objects use, and return whether all could be read."""
        users = [(each.kind, each.live) for each in objects]
        self._versions, problems = read_versions(self._targets.api, self._targets.account, users)
        if self._options.stale and problems:
            raise RpctlError(problems[0], "Name what to restart, without --stale.")
        return not problems

    def _is_stale(self, each: Deployed) -> bool:
        record = self._targets.record_of(each.address)
        assert record
        if self._was_left_at_zero(each):
            return True
        return bool(old_secrets(self._targets.api, each.kind, each.live, record.held, self._versions))

    def _was_left_at_zero(self, each: Deployed) -> bool:
        record = self._targets.record_of(each.address)
        return bool(record and record.restore and not quota_taken(each.kind, each.live.values))

    def _rolls(self, each: Deployed) -> bool:
        return isinstance(each.kind, UsesQuota) and not (self._options.hard or self._was_left_at_zero(each))

    def _step_for(self, each: Deployed) -> Restart:
        targets, transaction = self._targets, self._transaction
        if not isinstance(each.kind, UsesQuota):
            return RestartPod(transaction, each, self._readiness)
        assert self._journal
        recorded_at = recorded_address(targets.stack, targets.state, each.address)
        if not self._rolls(each):
            return ScaleToZeroAndBack(transaction, self._journal, each, recorded_at)
        return Roll(transaction, each, is_foreign=targets.state.resources[recorded_at].created is None)

    # Running the steps

    def _carry_out(self) -> list[Failure]:
        transaction = self._transaction
        rolls = [step for step in self.steps if isinstance(step, Roll)]
        order: dict[Step, list[Step]] = {step: [] for step in self.steps}
        order |= {AwaitRollout(roll, rolls): [roll] for roll in rolls}
        if self._journal:
            save_worker_limits(self._journal, [step for step in self.steps if isinstance(step, ScaleToZeroAndBack)])
        stopped = "Interrupted."
        try:
            with stopping_on_signals(transaction.halt, transaction.api.say):
                nodes: dict[Hashable, Step] = {step: step for step in order}
                transaction.run(nodes, {node: order[step] for node, step in nodes.items()})
                if transaction.failures:
                    transaction.undo()
        except Abandoned:
            stopped = "Stopped at once."
        transaction.end()
        failures = [*transaction.failures, *(failure for step in self.steps for failure in step.failures)]
        return failures or ([] if all(step.is_done for step in self.steps) else [Failure("", stopped)])

    def _outcome(self, failures: list[Failure]) -> Outcome:
        done = [step.address for step in self.steps if step.is_done]
        summary = f"Restarted {listed(done)}." if done else ""
        left = [leftover for step in self.steps if (leftover := step.leftover())]
        if failures:
            # A retry is not advised for a leftover, because a pod that was left stopped cannot be restarted.
            named = {leftover.address for leftover in left}
            failures = [each if each.address in named else _with_remedy(each) for each in failures]
            failures += self._unfinished({failure.address for failure in failures} | named)
        failures += [Failure("", error.message, error.remedy) for error in self._targets.refused]
        return Outcome("incomplete" if left else "rolled-back" if failures else "applied", summary, failures, left)

    def _unfinished(self, explained: set[str]) -> list[Failure]:
        steps = [step for step in self.steps if not (step.is_done or step.address in explained)]
        begun = [step.address for step in steps if step.was_sent]
        rest = [step.address for step in steps if not step.was_sent]
        failures = []
        if begun:
            failures.append(Failure("", f"Begun, and not seen to end: {listed(begun)}. Old containers may still run."))
        if rest:
            failures.append(Failure("", f"Not restarted: {listed(rest)}."))
        if failures and len(steps) <= _MAX_ADDRESSES_IN_ADVICE:
            again = advice.command("restart", *(step.address for step in steps), *["--hard"] * self._options.hard)
            failures[-1] = evolve(failures[-1], remedy=f"To go on, run: {again}")
        return failures

    # Updating the state

    def record(self, state: State, outcome: Outcome) -> None:
        stack, done = self._targets.stack, [step for step in self.steps if step.is_done]
        for step in done:
            address, kind, live = recorded_address(stack, state, step.address), kind_of(step.address), step.live
            if (record := state.resources.get(address)) and record.id == live.id:
                held = held_now(kind, live, wanted_by(kind, live.values), self._versions)
                state.resources[address] = evolve(record, held=held)
        failed = [step.address for step in self.steps if not step.is_done]
        parts = [f"restarted {listed([step.address for step in done])}"] if done else []
        parts += [f"failed to restart {listed(failed)}"] if failed else []
        recorder.add_attempt(self._session, evolve(stack, vars={}), state, outcome.status, "; ".join(parts))


def _with_remedy(failure: Failure) -> Failure:
    if failure.remedy or not failure.address:
        return failure
    return evolve(failure, remedy=f"See {advice.quoted('status')}, then try again.")
