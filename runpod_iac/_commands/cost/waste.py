"""Finding resources that go on costing money and seem to do nothing."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from runpod_iac._api.billing import DAY, METRICS_DAYS, Period, count_requests, day_of
from runpod_iac._api.client import Api, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._api.times import parse_time
from runpod_iac._commands.cost import remedies
from runpod_iac._commands.cost.billed_kinds import BILLED, billed_as, is_load_balancer, is_stopped
from runpod_iac._commands.cost.inventory import MAX_SINGLE_READS, BilledObject, Inventory
from runpod_iac._commands.cost.stages import Stage, Stages
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.health.boots import created_at
from runpod_iac._kinds.schema.capabilities import Storage
from runpod_iac._plan.notes import Notes
from runpod_iac._threads import ThreadPool
from runpod_iac._wording import counted
from runpod_iac._workloads.dev_progress import running_stages

_NUMBERED = re.compile(r"(pr|mr|preview|review)[-_]?\d+", re.IGNORECASE)
_SHORT_LIVED = re.compile(r"(pr|mr|preview|review|dev|feat|feature|branch|tmp|temp)[-_].*", re.IGNORECASE)
_MAX_PARALLEL_READS = 8
_MIN_IDLE_DAYS = 7
"""Requests are counted over at least this many days, so that a quiet weekend does not make workers look idle."""
_LEFT_BEHIND_DAYS = 4
"""This is longer than a weekend. A stage that was applied more recently is listed, but is not called left behind."""


class Waste(Struct, frozen=True):
    """One finding. The names of these fields are the keys in `cost --json`."""

    reason: str
    message: str
    monthly_cost: float | None
    """None when a price is not known."""
    command: str | None
    """None when no command can be given from here. `remedy` then says what to do."""
    remedy: str = ""
    id: str | None = None
    kind: str | None = None
    name: str | None = None
    stack: str | None = None
    stage: str | None = None
    address: str | None = None


class WasteFinder:
    """Finds the waste. Each object is in at most one finding, so that the costs of the findings can be added up."""

    def __init__(self, api: Api, stages: Stages, inventory: Inventory, period: Period) -> None:
        self.notes = Notes()
        self._api = api
        self._stages = stages
        self._inventory = inventory
        self._now = api.clock.now()
        today = self._now // DAY
        self._since = max(min(period.start, (today - _MIN_IDLE_DAYS) * DAY), (today - METRICS_DAYS + 1) * DAY)

    def find(self) -> list[Waste]:
        by_stage: dict[Stage, list[BilledObject]] = defaultdict(list)
        for each in self._inventory.objects.values():
            if each.owner:
                by_stage[each.owner.stage].append(each)
        left = [stage for stage in self._stages.found if self._is_short_lived(stage, by_stage[stage])]
        rest = [each for each in self._inventory.objects.values() if self._should_check(each, left)]
        found = [_stage_waste(stage, by_stage[stage], self._inventory, self._now) for stage in left]
        found += [*self._machines(rest), *self._storage(rest), *self._idle_workers(rest)]
        return sorted(found, key=lambda each: (-(each.monthly_cost or 0), each.stage or "", each.address or ""))

    def _is_short_lived(self, stage: Stage, objects: list[BilledObject]) -> bool:
        """Judge by the stage's name, since rpctl cannot know when a pull request was closed."""
        is_numbered = _NUMBERED.fullmatch(stage.name)
        if stage.state.is_empty or not (is_numbered or _SHORT_LIVED.fullmatch(stage.name)):
            return False
        # A stage with a table of its own, such as [stage.dev-eu], is meant to last.
        if not is_numbered and stage.stack and stage.name in stage.stack.stages:
            return False
        if stage.file == stage.session.path and stage.name in running_stages(stage.session):
            return False
        kinds = {billed_as(kind_of(entry.address)) for entry in stage.state.entries()}
        return bool(objects or kinds & self._inventory.unlisted)

    def _should_check(self, found: BilledObject, left: list[Stage]) -> bool:
        if not found.live.is_understood:
            return False
        if not (owner := found.owner):
            return not self._stages.lacks_a_known_state and found.live.id not in self._inventory.borrowed
        # A task's pod, a canary and a replaced object share an address with something that must stay.
        current = owner.stage.state.resources.get(owner.address)
        return bool(current and current.id == found.live.id) and owner.stage not in left

    def _machines(self, objects: list[BilledObject]) -> Iterator[Waste]:
        for each in (each for each in objects if BILLED[each.kind].bills_while_up):
            if is_stopped(each.live) and each.monthly:
                yield self._waste(each, "stopped", "is stopped, and its disk is still billed")
            elif not each.owner:
                doing = "is stopped, and has no disk to pay for" if is_stopped(each.live) else "is running"
                yield self._waste(each, "unmanaged", doing)

    def _storage(self, objects: list[BilledObject]) -> Iterator[Waste]:
        for kind in {each.kind for each in objects if isinstance(each.kind, Storage)}:
            if (used := self._inventory.in_use(kind)) is None:
                self.notes.add(f"Not all that can mount a {kind.name} could be read, so none is called unused.")
                continue
            unused = (each for each in objects if each.kind == kind and each.live.id not in used)
            yield from (self._waste(each, "unmounted", "is mounted by nothing") for each in unused)

    def _idle_workers(self, objects: list[BilledObject]) -> Iterator[Waste]:
        always_on = [each for each in objects if each.live.values.get(BILLED[each.kind].reserve_path)]
        always_on.sort(key=lambda each: -(each.monthly or 0))
        if len(always_on) > MAX_SINGLE_READS:
            self.notes.add(
                f"To spare the rate limit, only the {MAX_SINGLE_READS} dearest of the {len(always_on)} with always-on "
                "workers were checked for requests."
            )
        del always_on[MAX_SINGLE_READS:]
        with ThreadPool(_MAX_PARALLEL_READS) as pool:
            counts = list(pool.map(self._requests, always_on))
        requests = list(zip(always_on, counts, strict=True))
        busy = (each for each, count in requests if count and not isinstance(count, ApiError))
        counts_load_balancers = any(is_load_balancer(each.live) for each in busy)
        for each, count in requests:
            if isinstance(count, ApiError):
                note = f"couldn't count its requests ({count.message}), so its always-on workers were not judged."
                self.notes.add(note, each.label)
            elif not count and is_load_balancer(each.live) and not counts_load_balancers:
                price = f", at about ${each.monthly:,.2f} a month" if each.monthly else ""
                note = (
                    f"keeps workers on{price}. Runpod counts no request, but it may not count those of a load "
                    "balancer. Its logs show whether it is used."
                )
                self.notes.add(note, each.label)
            elif not count:
                path = BILLED[each.kind].reserve_path
                workers, since = each.live.values[path], day_of(max(self._since, created_at(each.live) or 0))
                message = f"keeps {counted(workers, 'worker')} on, and Runpod counts no request since {since}"
                fix = f"To keep it and pay only for requests, set {path} = 0 and apply." if each.owner else ""
                yield self._waste(each, "idle", message, fix)

    def _requests(self, found: BilledObject) -> float | ApiError:
        try:
            path = item_path(found.kind.collection, found.live.id)
            return count_requests(self._api, path, self._since, self._now + DAY)
        except ApiError as error:
            return error

    def _waste(self, found: BilledObject, reason: str, message: str, remedy: str = "") -> Waste:
        live, owner = found.live, found.owner
        advised = remedies.for_object(found, self._inventory)
        where = (owner.stage.state.stack, owner.stage.name, owner.address) if owner else (None, None, None)
        remedy = f"{remedy} {advised.remedy}".strip()
        return Waste(
            reason, message, found.monthly, advised.command, remedy, live.id, found.kind.name, live.name, *where
        )


def _stage_waste(stage: Stage, objects: list[BilledObject], inventory: Inventory, now: float) -> Waste:
    message = "is named like a preview or dev stage"
    for last in stage.state.history[-1:]:
        days = int((now - (parse_time(last.time) or now)) // DAY)
        when = f"{counted(days, 'day')} ago" if days > 0 else "less than a day ago"
        conclusion = "looks left behind" if days >= _LEFT_BEHIND_DAYS else "may still be in use"
        message += f". It was last applied {when}, so it {conclusion}"
    costs = [each.monthly for each in objects]
    monthly = round(sum(filter(None, costs)), 2) if costs and None not in costs else None
    return Waste(
        "stage",
        message,
        monthly,
        *remedies.for_stage(stage, objects, inventory),
        stack=stage.state.stack,
        stage=stage.name,
    )
