"""Rolling back: undoing every write that took effect, and saying exactly what could not be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from attrs import evolve

from runpod_iac._api.client import Api
from runpod_iac._apply.deleting import delete
from runpod_iac._apply.executor import Doing
from runpod_iac._apply.failures import explain
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import as_it_stands, leftover
from runpod_iac._apply.polling import rounds
from runpod_iac._apply.scheduler import reverse, run_graph
from runpod_iac._apply.steps import Stage, Step
from runpod_iac._apply.updating import MovedError, settle, update
from runpod_iac._apply.writes import LAG, Write, moved
from runpod_iac._errors import RpctlError
from runpod_iac._events import Event, Leftover, Listener
from runpod_iac._kinds.base import Effect, Live
from runpod_iac._kinds.capabilities import Copied, Storage, effects_of, is_reversible, provided_by, wanted_by
from runpod_iac._kinds.starting import is_broken
from runpod_iac._plan.model import Plan
from runpod_iac._plan.selection import closure
from runpod_iac._stack.graph import refs_in
from runpod_iac._stack.model import Deferred, covers
from runpod_iac._state.document import Entry, State


class Undoing:
    def __init__(self, plan: Plan, api: Api, journal: Journal, doing: Doing, listener: Listener) -> None:
        self.leftovers: list[Leftover] = []
        self._plan = plan
        self._api = api.stopped_by(None)
        self._journal = journal
        self._doing = doing
        self._listener = listener
        self._needs = {address: target.resource.needs for address, target in plan.targets.items()}
        self._left_alone: dict[str, str] = {}
        self._still_used: dict[str, str] = {}
        self._left: dict[str, list[tuple[Write, Collection[str]]]] = defaultdict(list)

    def run(self, needs: Mapping[Step, Collection[Step]], parallelism: int) -> None:
        work = {step: partial(self._undo_step, step) for step in self._doing.writes}
        run_graph(reverse(needs), work, parallelism)

    def _undo_step(self, step: Step) -> None:
        writes = [write for write in reversed(self._doing.writes[step]) if write.may_have_happened]
        # What followed a create goes with the object.
        if not writes or step.stage == Stage.VERIFY:
            return
        address = writes[0].address
        self._listener(Event("started", address, "undo"))
        for write in writes:
            try:
                if user := self._left_alone.get(address):
                    self._leave(
                        write, f"{as_it_stands(write)}, and is left so because another deploy has changed {user}"
                    )
                else:
                    {"create": self._uncreate, "update": self._restore, "delete": self._undelete}[write.action](write)
            except MovedError as error:
                self._leave(write, f"is left alone: {error.message}")
                self._left_alone |= dict.fromkeys(closure([address], self._needs), address)
            except Exception as error:
                self._leave(write, f"{as_it_stands(write)}, and undoing that failed: {explain(error, self._api)[0]}")
                self._still_used |= dict.fromkeys(self._uses(address), address)
            write.is_undone = all(write is not left for left, _ in self._left.get(address, ()))
        self._listener(Event("failed" if self._left.get(address) else "done", address, "undo", id=writes[0].id))

    def _leave(self, write: Write, message: str, paths: Collection[str] | None = None) -> None:
        self._left[write.address].append((write, write.wanted if paths is None else paths))
        if (left := leftover(self._plan, write, message)) not in self.leftovers:
            self.leftovers.append(left)

    def _uses(self, address: str) -> Iterator[str]:
        """What it cannot work without. A bare `depends_on` only gives an order."""
        if not (target := self._plan.targets.get(address)):
            return
        for value in target.resource.values.values():
            yield from (ref.address for ref in refs_in(value.raw)) if isinstance(value, Deferred) else ()
        wants = set(wanted_by(target.kind, target.known))
        for need in (self._plan.targets[need] for need in target.resource.needs):
            if not wants.isdisjoint(provided_by(need.kind, need.known)):
                yield need.address

    def _guarded(self, write: Write) -> set[str]:
        """The fields in which a change since this write can only be somebody else's deploy."""
        kind, target = write.kind, self._plan.targets.get(write.address)
        guarded = set(write.wanted)
        if target and not (write.before and target.live and write.before.id != target.live.id):
            guarded |= {
                path
                for path in kind.paths(target.values)
                if not covers(target.resource.ignore, path)
                and (path in target.values or not kind.field(path).only_while_declared)
            }
        later = [left for left, _ in self._left.get(write.address, ())]
        later += self._doing.writes.get(Step(Stage.VERIFY, write.address), [])
        return guarded - {path for ours in later for path in ours.wanted}

    def _uncreate(self, write: Write) -> None:
        kind, address = write.kind, write.address
        if not (live := write.after or self._doing.creator.look(write, self._time_to_show(write))):
            return self._leave(write, as_it_stands(write))
        if isinstance(kind, Storage):
            return self._leave(write, "was created, and stays for the next apply: a rollback never deletes data")
        if address in self._still_used and not isinstance(kind, Copied):
            self._still_used |= dict.fromkeys(self._uses(address), address)
            return self._leave(write, f"was created, and stays because {self._still_used[address]} may still use it")
        now = self._read_new(write, live)
        if now and live.values and (paths := moved(kind, live, now, sorted(self._guarded(write)))):
            raise MovedError(f"{', '.join(paths)} was changed by another deploy")
        return delete(self._api, address, live.id, None, self._listener)

    def _read_new(self, write: Write, live: Live) -> Live | None:
        """Until a new object shows, a 404 from its DELETE would not mean that it is gone."""
        record = self._journal.state.resources.get(write.address)
        age = self._api.clock.now() - record.created if record and record.created else 0
        # If it cannot be read it is deleted all the same, or it would go on billing.
        with suppress(RpctlError):
            for _ in rounds(self._api, LAG - age):
                if now := write.kind.get(self._api, live.id):
                    return now
        return None

    def _time_to_show(self, write: Write) -> float:
        return write.shows_by - self._api.clock.now()

    def _restore(self, write: Write) -> None:
        kind, before = write.kind, write.before
        assert before
        if not write.after and not self._has_happened(write, before):
            return
        assert write.after
        written = dict.fromkeys([*write.wanted, *moved(kind, before, write.after, kind.paths(before.values))])
        lasting = [path for path in written if not is_reversible(kind.field(path), before.values.get(path))]
        wanted = {path: before.values.get(path) for path in written if path not in lasting}
        now = write.after
        if wanted:
            undo = Write("update", write.address, kind)
            now = update(self._api, undo, wanted, now, sorted({*self._guarded(write), *wanted}), before.values)
        if lasting := [path for path in lasting if self._differs(write, before, path)]:
            self._leave(write, f"keeps its new {', '.join(lasting)}, which cannot be undone", lasting)
        elif is_broken(kind, now) and not is_broken(kind, before):
            self._leave(write, "has its old settings back, but is in ERROR; `rpctl restart` starts it again", ())
        elif Effect.RESTARTS_POD in effects_of(kind, write.wanted, write.after.values, before.values):
            self._leave(write, "has its old settings back, but was restarted, which wiped its container disk", ())

    def _differs(self, write: Write, before: Live, path: str) -> bool:
        assert write.after
        return not write.kind.field(path).readable or write.after.values.get(path) != before.values.get(path)

    def _has_happened(self, write: Write, before: Live) -> bool:
        now = settle(self._api, write, self._time_to_show(write))
        if write.after:
            return True
        if paths := moved(write.kind, before, now, write.wanted):
            raise MovedError(f"{', '.join(paths)} was changed by another deploy, or by a write that got no answer")
        if any(not write.kind.field(path).readable and path not in now.values for path in write.wanted):
            self._leave(write, as_it_stands(write))
        else:
            write.in_doubt = False
        return False

    def _undelete(self, write: Write) -> None:
        if write.in_doubt and write.id and write.kind.get(self._api, write.id):
            write.in_doubt = False
        else:
            write.took_effect(write.before)
            self._leave(write, "was deleted first, which cannot be undone")

    def state(self) -> State:
        """The state from before the run, but for what is left."""
        state = (self._plan.prepared if self.leftovers else self._plan.settled).copy()
        for address, left in self._left.items():
            for write, paths in sorted(left, key=lambda item: item[0].action != "delete"):
                old, new = state.resources.get(address), self._journal.state.resources.get(address)
                if not write.after:
                    continue
                if write.action == "delete":
                    state.resources.pop(address, None)
                elif write.action == "create":
                    if not new or new.id != write.after.id:
                        new = self._journal.intent(address).record
                    if old:
                        state.retired.append(Entry(address, evolve(new, protect=isinstance(write.kind, Storage))))
                    else:
                        state.resources[address] = new
                elif paths and old and new and old.id == new.id:
                    fields = {path: pair for path, pair in old.fields.items() if path not in paths}
                    fields |= {path: pair for path, pair in new.fields.items() if path in paths}
                    needs = sorted({*old.dependencies, *new.dependencies})
                    is_live = any(write.kind.field(path).disturbs for path in paths)
                    unverified = old.unverified or (new.unverified and is_live)
                    state.resources[address] = evolve(old, fields=fields, dependencies=needs, unverified=unverified)
        return state
