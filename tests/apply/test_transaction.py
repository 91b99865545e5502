"""The transaction by itself, with steps that send nothing."""

import threading
from types import SimpleNamespace

import pytest

from runpod_iac._address import Address
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._apply.writes import MAX_LAG_SECONDS, WriteEvent
from runpod_iac._errors import LockLostError, RpctlError, StateError, StoppedError
from runpod_iac._events import Event, Failure

PATIENCE = 60


class FakeApi:
    """Keeps what the transaction gives it."""

    clock = SimpleNamespace(now=lambda: 1000)
    stop = guard = None

    def stopped_by(self, stop):
        self.stop = stop
        return self

    def guarded_by(self, guard):
        self.guard = guard
        return self

    def redact(self, text):
        return text.replace("hunter2", "***")


class Noting(Step):
    action, verb = "create", "make"

    def __init__(self, transaction, key, diary, work=lambda: None):
        super().__init__(transaction, Address(f"pod.{key}"))
        self._diary, self._work = diary, work

    def do(self):
        self._diary.append(f"do {self.address.key}")
        self._work()
        return f"id-{self.address.key}"

    def undo(self):
        self._diary.append(f"undo {self.address.key}")


def raising(error):
    def work(*arguments):
        raise error

    return work


@pytest.fixture
def events():
    return []


@pytest.fixture
def transaction(events):
    return Transaction(FakeApi(), None, events.append)


def test_each_step_is_reported_as_it_starts_and_ends(transaction, events):
    silent = Noting(transaction, "silent", [])
    silent.action = Step.action
    transaction.run_in_turn(Noting(transaction, "a", []), silent)
    assert events == [Event("started", "pod.a", "create"), Event("done", "pod.a", "create", id="id-a")]
    assert (transaction.failures, transaction.halt.is_set(), silent.transaction) == ([], False, transaction)


def test_after_a_failure_nothing_starts_and_what_started_is_undone_in_reverse(transaction, events):
    diary, error = [], RpctlError("no room", "Try later.")
    steps = [Noting(transaction, "a", diary), Noting(transaction, "b", diary, raising(error))]
    transaction.run_in_turn(*steps, Noting(transaction, "c", diary))
    transaction.undo()
    assert diary == ["do a", "do b", "undo b", "undo a"]
    assert transaction.failures == [Failure("pod.b", "Couldn't make pod.b: no room", "Try later.", [])]
    assert (transaction.errors, transaction.lost_lock) == ([error], False)
    assert events[-1] == Event("failed", "pod.b", "create", "no room")
    assert transaction.api.stop.is_set()


def test_a_failure_also_holds_back_steps_that_do_not_depend_on_it(transaction):
    diary = []
    steps = {key: Noting(transaction, key, diary, raising(RpctlError("no"))) for key in "ab"}
    transaction.run(steps, {"a": [], "b": []})
    assert diary == ["do a"]


def test_a_bug_is_a_failure_whose_message_is_redacted(transaction):
    transaction.run_in_turn(Noting(transaction, "a", [], raising(KeyError("hunter2"))))
    assert transaction.failures[0].message == "Couldn't make pod.a: unexpected KeyError: '***'"


def test_an_interrupted_step_is_no_failure(events):
    stop = threading.Event()
    transaction = Transaction(FakeApi().stopped_by(stop), None, events.append)
    transaction.run_in_turn(Noting(transaction, "a", [], raising(StoppedError())))
    assert (transaction.failures, events[-1]) == ([], Event("failed", "pod.a", "create", "stopped"))
    assert transaction.halt is stop


@pytest.mark.parametrize(
    ("is_interrupted", "logs", "shown"),
    [(False, lambda: ["line"], ["line"]), (True, lambda: ["line"], []), (False, raising(ValueError()), [])],
)
def test_logs_explain_a_failure_unless_they_would_delay_the_rollback(transaction, is_interrupted, logs, shown):
    def work():
        if is_interrupted:
            transaction.halt.set()
        raise RpctlError("no")

    step = Noting(transaction, "a", [], work)
    step.logs = logs
    transaction.run_in_turn(step)
    assert transaction.failures[0].logs == shown


def test_steps_run_side_by_side_and_each_failure_has_its_logs():
    transaction, together, met = Transaction(FakeApi(), None, print, parallelism=2), threading.Barrier(2), []

    def work():
        met.append(together.wait(PATIENCE))
        raise RpctlError("no")

    steps = {key: Noting(transaction, key, [], work) for key in "ab"}
    for step in steps.values():
        step.logs, step.undo = lambda: ["line"], lambda: met.append(together.wait(PATIENCE))
    transaction.run(steps, {"a": [], "b": []})
    transaction.undo()
    assert (len(met), [failure.logs for failure in transaction.failures]) == (4, [["line"], ["line"]])


def test_steps_that_wait_take_no_place_from_those_that_write():
    transaction, together = Transaction(FakeApi(), None, print, parallelism=2), threading.Barrier(3)
    steps = {key: Noting(transaction, key, [], lambda: together.wait(PATIENCE)) for key in "abc"}
    steps["a"].mostly_waits = True
    transaction.run(steps, dict.fromkeys(steps, ()))
    assert transaction.failures == []


def test_steps_in_turn_never_overlap():
    transaction, diary = Transaction(FakeApi(), None, print, parallelism=4), []
    second_started = threading.Event()
    first = Noting(transaction, "a", diary, lambda: diary.append(second_started.wait(0.02)))
    transaction.run_in_turn(first, Noting(transaction, "b", diary, second_started.set))
    assert diary == ["do a", False, "do b"]


def test_its_log_keeps_the_time_of_the_client(transaction):
    write = transaction.log.begin("step", "create", Address("pod.a"))
    for news in (WriteEvent.SEND, WriteEvent.NO_ANSWER):
        transaction.log.advance(write, news)
    assert write.visible_by == 1000 + MAX_LAG_SECONDS


def test_a_listener_that_fails_ends_nothing():
    transaction, diary = Transaction(FakeApi(), None, raising(OSError())), []
    transaction.run_in_turn(Noting(transaction, "a", diary), Noting(transaction, "b", diary))
    assert (diary, transaction.failures) == (["do a", "do b"], [])


def test_once_it_has_ended_nothing_is_sent_or_said(transaction, events):
    transaction.api.guard()
    transaction.end()
    transaction.tell(Event("note"))
    with pytest.raises(LockLostError, match=r"^the run has ended$"):
        transaction.api.guard()
    assert events == []


def journal(write_ahead=lambda intents: None, ensure_held=lambda: None):
    return SimpleNamespace(
        write_ahead=write_ahead, ledger=SimpleNamespace(store=SimpleNamespace(ensure_held=ensure_held))
    )


def test_intents_are_saved_before_any_step_runs():
    diary = []
    transaction = Transaction(FakeApi(), journal(diary.append), print)
    announced, plain = Noting(transaction, "a", diary), Noting(transaction, "b", diary)
    announced.intent = lambda: "intent"
    transaction.run_in_turn(plain, announced)
    assert diary == [{announced: "intent"}, "do b", "do a"]


def test_no_step_runs_if_the_intents_cannot_be_saved():
    transaction, diary = Transaction(FakeApi(), journal(raising(StateError("full"))), print), []
    with pytest.raises(StateError):
        transaction.run_in_turn(Noting(transaction, "a", diary))
    transaction.undo()
    assert diary == []


def test_a_request_is_refused_once_the_lock_is_lost():
    transaction = Transaction(FakeApi(), journal(ensure_held=raising(LockLostError("lost"))), print)
    transaction.run_in_turn(Noting(transaction, "a", [], transaction.api.guard))
    assert transaction.lost_lock
