"""What a stage sets inside a module, as in `module.chat.endpoint.api.workers.max = 5`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from runpod_iac._address import MODULE, Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._stack.errors import VariableError
from runpod_iac._stack.expand.lookup import Foreign
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.read.overlay import Table, merged, over
from runpod_iac._stack.read.sources import KeyPath, Sources
from runpod_iac._stack.resources.links import passed_link

INSIDE = (*KINDS, MODULE)
"""The keys with which a stage sets fields inside a module."""


class StagedSources(Sources):
    """The file of a module together with the tables that the caller's stage sets inside it."""

    def __init__(self, own: Sources, callers: Sources, tables: Sequence[KeyPath]) -> None:
        """`tables` are the stage's tables for this call, with the highest priority first."""
        vars(self).update(vars(own))
        self.overlay = "the caller's"
        self._callers = callers
        self._tables = tables

    def _first(self, candidates: Iterable[KeyPath]) -> tuple[str, int]:
        for candidate in candidates:
            if candidate[:1] == ("stage",):
                found = self._callers._first((*table, *candidate[2:]) for table in self._tables)
            else:
                found = super()._first([candidate])
            if found[1]:
                return found
        return self._label, 0


def overlay_of(layers: Sequence[Table], scope: Scope, place: Callable[..., Problem], *, is_instance: bool) -> Table:
    """Merge the stage's tables for one call. With `is_instance`, the last table is for this instance alone."""
    overlay: Table = {}
    for layer in layers:
        marked: Table = {}
        for kind in (name for name in INSIDE if name in layer):
            if not (isinstance(layer[kind], dict) and all(isinstance(each, dict) for each in layer[kind].values())):
                raise VariableError(place(kind), BadValueError("expected tables", f"Write {kind}.KEY.FIELD = VALUE."))
            marker = _CallerMarker(scope, partial(place, kind), keeps_names=is_instance and layer is layers[-1])
            marked[kind] = {key: marker.table(kind, key, table) for key, table in layer[kind].items()}
        overlay = combined(overlay, marked, scope)
    return overlay


def combined(base: Table, top: Table, scope: Scope) -> Table:
    """Merge two tables for one call. Resources merge as in a stage, so that their `unset` lists add up."""
    result = merged(base, top)
    for kind in (name for name in INSIDE if isinstance(base.get(name), dict) and isinstance(top.get(name), dict)):
        for key in base[kind].keys() & top[kind].keys():
            under, above = base[kind][key], top[kind][key]
            if isinstance(under, dict) and isinstance(above, dict):
                is_call = kind == MODULE
                both = combined(under, above, scope) if is_call else over(KINDS[kind], under, above, scope.unfold)
                result[kind][key] = both
    return result


class _CallerMarker:
    """Marks references as `Foreign`, so that they are expanded in the caller's scope, like the call's `vars`."""

    def __init__(self, scope: Scope, place: Callable[..., Problem], *, keeps_names: bool) -> None:
        self._scope = scope
        self._place = place
        self._keeps_names = keeps_names

    def table(self, kind: str, key: str, table: Table) -> Table:
        marked: Table = self._value(table, kind, (key,))
        return marked

    def _value(self, raw: Any, kind: str, path: tuple[str, ...]) -> Any:
        if isinstance(raw, list):
            return [self._value(item, kind, path) for item in raw]
        if isinstance(raw, dict):
            if kind == MODULE and len(path) > 1 and path[1] in INSIDE:
                inner = _CallerMarker(self._scope, partial(self._place, *path), keeps_names=self._keeps_names)
                return {key: inner._value(table, path[1], (key,)) for key, table in raw.items()}
            spec = KINDS[kind].by_path.get(path[1]) if kind in KINDS and len(path) == 2 else None
            return {
                self._link(key, path) if spec and spec.link else key: self._value(item, kind, (*path, key))
                for key, item in raw.items()
            }
        # A name that the caller sets for one instance is marked too, so that no instance suffix is added.
        if isinstance(raw, str) and ("${" in raw or (self._keeps_names and path[1:] == (NAME.path,))):
            return Foreign(raw, self._scope, self._scope.instance, partial(self._place, *path))
        return raw

    def _link(self, key: str, path: tuple[str, ...]) -> str | Address:
        """The key of a table of mounts must stay text, so it is expanded at once."""
        try:
            expanded = self._scope.expand(key)
        except BadValueError as error:
            raise error if isinstance(error, VariableError) else VariableError(self._place(*path), error) from None
        return passed_link(expanded) or (expanded if isinstance(expanded, str) else key)
