"""One object of the probe, written with the same requests as an apply's and then read back."""

from __future__ import annotations

from functools import partial

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._commands.doctor.probe.scratch import MAX_LAG, ScratchObjects
from runpod_iac._commands.doctor.report import Result, fail, ok, warn
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import UpdateRules, UsesCatalog
from runpod_iac._kinds.schema.kind import Kind, Live, ResourceContext
from runpod_iac._polling import Poller


def values_of(kind: Kind, table: Json, catalog: Catalog | None = None) -> Values:
    """Return the values that rpctl gets from a table. Here the keys are field paths, and a link holds an id."""
    parsed = {path: kind.field(path).type.parse(raw) for path, raw in table.items() if raw is not None}
    values = kind.with_defaults(kind.interpret(parsed))
    return kind.resolve(values, ResourceContext(catalog or Catalog(), {})) if isinstance(kind, UsesCatalog) else values


def body_of(kind: Kind, table: Json, catalog: Catalog | None = None) -> Json:
    values = values_of(kind, table, catalog)
    return kind.body(values, set(values), None)


class ProbeObject:
    """The constructor creates the object. `check` then says whether Runpod shows what the last write sent."""

    def __init__(self, scratch: ScratchObjects, kind: Kind, table: Json, catalog: Catalog | None = None) -> None:
        self._scratch = scratch
        self._catalog = catalog
        self._table = table
        self._before: Live | None = None
        self.kind = kind
        self.expected = values_of(kind, table, catalog)
        self._sent = list(self.expected)
        self.live = scratch.create(kind, body_of(kind, table, catalog))

    def read(self) -> Live:
        self.live = self._scratch.read(self.kind, self.live)
        return self.live

    def update(self, changes: Json) -> None:
        """Edit the table, where None removes a field, and send the difference."""
        kind, api, before, table = self.kind, self._scratch.api, self.read(), self._table | changes
        old, new = (values_of(kind, each, self._catalog) for each in (self._table, table))
        paths = [path for path in kind.paths(old, new) if old.get(path) != new.get(path)]
        # A request may need a field that cannot be read back, so take those fields from the table.
        taken = [*paths, *(path for path in new if not kind.field(path).readable)]
        expected = before.values | {path: new.get(path) for path in taken}
        whole = {path: value for path, value in expected.items() if value is not None}
        for group in kind.requests(paths, whole) if isinstance(kind, UpdateRules) else [paths]:
            self._scratch.retrying(partial(kind.update, api, before, whole, group))
        self._table, self._before, self._sent, self.expected = table, before, paths, expected

    def check(self, success: str) -> Result:
        for _ in Poller(self._scratch.api, MAX_LAG / 2):
            if not (different := self._different(self.read())):
                return ok(success)
        lost = [path for path in different if path in self._sent and self._is_unwritten(path)]
        damaged = [path for path in different if path not in self._sent]
        if lost or damaged:
            faults = [f"{', '.join(lost)} did not stick"] if lost else []
            faults += [f"it also changed {', '.join(damaged)}"] if damaged else []
            return fail(f"Runpod accepted the write, but {' and '.join(faults)}.")
        return warn(f"Runpod stored {', '.join(different)} in another form than was sent. Plans accept that form.")

    def _different(self, live: Live) -> list[str]:
        different = []
        for path, wanted in self.expected.items():
            spec, found = self.kind.field(path), live.values.get(path)
            is_renewed = spec.is_platform_key(path) and found is not None
            if spec.readable and path != "name" and not is_renewed and not spec.type.alike(wanted, found):
                different.append(path)
        return different

    def _is_unwritten(self, path: str) -> bool:
        """Whether the field holds its old value, or none."""
        found, earlier = self.live.values.get(path), self._before.values if self._before else {}
        return found in (None, earlier.get(path), self.kind.default(path, self.live.values))

    def check_listing(self) -> Result:
        """A plan reads listings and an apply reads single objects, so the two must agree."""
        kind, poller = self.kind, Poller(self._scratch.api, MAX_LAG)
        for _ in poller:
            listed = next((live for live in kind.list(self._scratch.api) if live.id == self.live.id), None)
            if listed and listed.values == self.read().values:
                lag = f"after {MAX_LAG - poller.left:.0f}s" if poller.turns else "at once"
                return ok(f"The listing shows it {lag}, and agrees with a read by id.")
        if not listed:
            return fail(f"After {MAX_LAG:.0f}s the listing still lacks it, so a lost create could be made twice.")
        paths = sorted(listed.values.keys() | self.live.values.keys())
        differing = [path for path in paths if listed.values.get(path) != self.live.values.get(path)]
        return fail(f"The listing and a read by id disagree on {', '.join(differing)}.")
