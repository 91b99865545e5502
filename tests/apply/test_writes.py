"""The life of one write, and the log that keeps it."""

import itertools

import pytest

from runpod_iac._address import Address
from runpod_iac._api.errors import UnclearError
from runpod_iac._apply.writes import MAX_LAG_SECONDS, NotUndone, WriteEvent, WriteLog, WriteStatus, next_status
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import KINDS

LEGAL = {
    ("PLANNED", "SEND"): "SENT",
    ("PLANNED", "SEEN"): "DONE",
    ("SENT", "REFUSED"): "PLANNED",
    ("SENT", "NO_ANSWER"): "IN_DOUBT",
    ("SENT", "SEEN"): "DONE",
    ("SENT", "RULED_OUT"): "PLANNED",
    ("IN_DOUBT", "SEND"): "IN_DOUBT",
    ("IN_DOUBT", "REFUSED"): "IN_DOUBT",
    ("IN_DOUBT", "NO_ANSWER"): "IN_DOUBT",
    ("IN_DOUBT", "SEEN"): "DONE",
    ("IN_DOUBT", "RULED_OUT"): "PLANNED",
    ("DONE", "SEEN"): "DONE",
    ("DONE", "UNDONE"): "UNDONE",
}
ILLEGAL = [move for move in itertools.product(WriteStatus.__members__, WriteEvent.__members__) if move not in LEGAL]
ADDRESS = Address("template.base")
OLD, NEW = (KINDS["template"].observe({"id": id, "name": "base", "image": "acme/base:1"}) for id in ("old", "new"))


class StoppedClock:
    def now(self):
        return 1000


@pytest.fixture
def log():
    return WriteLog(StoppedClock())


@pytest.mark.parametrize(("status", "event"), LEGAL)
def test_a_legal_move_leads_to_its_status(status, event):
    assert next_status(WriteStatus[status], WriteEvent[event]).name == LEGAL[status, event]


@pytest.mark.parametrize(("status", "event"), ILLEGAL)
def test_every_other_move_is_a_bug(status, event):
    with pytest.raises(AssertionError, match=f"^a write that is {status} cannot take {event}$"):
        next_status(WriteStatus[status], WriteEvent[event])


def test_a_write_may_stand_from_when_it_is_sent_until_it_is_undone(log):
    write = log.begin("step", "update", ADDRESS, OLD)
    seen = [(write.in_doubt, write.may_have_happened, write.id)]
    for event, live in (
        (WriteEvent.SEND, None),
        (WriteEvent.NO_ANSWER, None),
        (WriteEvent.SEEN, NEW),
        (WriteEvent.UNDONE, None),
    ):
        log.advance(write, event, live)
        seen.append((write.in_doubt, write.may_have_happened, write.id))
    assert seen == [
        (False, False, "old"),
        (True, True, "old"),
        (True, True, "old"),
        (False, True, "new"),
        (False, False, "new"),
    ]


@pytest.mark.parametrize(
    ("error", "status", "visible_by"),
    [(UnclearError, "IN_DOUBT", 1000 + MAX_LAG_SECONDS), (RpctlError, "PLANNED", 0), (ValueError, "SENT", 0)],
)
def test_only_a_clear_refusal_ends_the_doubt_about_a_request(log, error, status, visible_by):
    write = log.begin("step", "update", ADDRESS)
    with pytest.raises(error), log.sending(write, OLD, {"image": "acme/base:2"}):
        raise error("no")
    assert (write.status.name, write.visible_by) == (status, visible_by)
    assert (write.before, write.sent, write.after) == (OLD, {"image": "acme/base:2"}, None)


def test_a_request_that_names_no_earlier_reading_keeps_the_one_it_began_with(log):
    write = log.begin("step", "delete", ADDRESS, OLD)
    with log.sending(write):
        assert (write.status, write.before, write.sent) == (WriteStatus.SENT, OLD, {})


def test_the_log_keeps_writes_by_step_and_leaves_out_an_undo(log):
    first, other, second = (log.begin(step, "update", ADDRESS) for step in "aba")
    log.begin(None, "update", ADDRESS)
    assert (log.of_step("a"), log.of_step("b"), log.of_step("c")) == ([first, second], [other], [])
    assert log.all() == [first, second, other]
    assert (first.action, first.address, first.step, first.kind) == ("update", ADDRESS, "a", KINDS["template"])


@pytest.mark.parametrize(("paths", "left"), [(None, ["image", "disk"]), (["disk"], ["disk"]), ((), ())])
def test_a_write_is_left_wholly_unless_fields_are_named(log, paths, left):
    write = log.begin("step", "update", ADDRESS)
    with log.sending(write, OLD, {"image": "acme/base:2", "disk": 30}):
        log.leave(write, "stays", paths)
    assert write.left == NotUndone("stays", left)
