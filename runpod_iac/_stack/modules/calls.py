"""From the `[module.KEY]` tables of one file to calls, each with the scope that its module is read in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from runpod_iac._address import KEY, MODULE, Address
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Absent, UnsetError, VariableError
from runpod_iac._stack.expand.for_each import instances_of
from runpod_iac._stack.expand.lookup import Foreign, Instance
from runpod_iac._stack.expand.parsing import parse_setting
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import escaped
from runpod_iac._stack.expand.variables import variables
from runpod_iac._stack.keys import CALL, FOR_EACH
from runpod_iac._stack.modules.protection import protect_tables
from runpod_iac._stack.modules.stages import INSIDE, StagedSources, overlay_of
from runpod_iac._stack.read.module_files import ModuleFile
from runpod_iac._stack.read.overlay import Table, instance_tables, mentions_instance, merged
from runpod_iac._stack.read.sections import module_sections
from runpod_iac._stack.read.sources import KeyPath
from runpod_iac._stack.report import as_written
from runpod_iac._stack.resources.context import LoadContext
from runpod_iac._stack.resources.declared import Ordering
from runpod_iac._stack.resources.links import as_addresses
from runpod_iac._stack.suggestions import meant_section

_VARS = "vars"


class Call(NamedTuple):
    """One instance of one `[module.KEY]`."""

    address: Address
    scope: Scope
    document: Table
    overlay: Table
    """What the stage sets inside the module."""
    callers: tuple[str, ...]


class _Table(NamedTuple):
    """The result of reading one `[module.KEY]` table."""

    calls: dict[Address, Call | BadValueError]
    """A call that could not be made has its error here. The error has already been reported."""
    has_instances: bool = False
    error: BadValueError | None = None


class Calls:
    """Reads each call's table on first use, since one module's outputs can decide another's instances."""

    def __init__(
        self, context: LoadContext, scope: Scope, base: Table, overlay: Table, callers: tuple[str, ...]
    ) -> None:
        self._context = context
        self._scope = scope
        self._base = base
        self._overlay = overlay
        self._of_instances = instance_tables(overlay)
        self._callers = callers
        of_instances = {step for tables in self._of_instances.values() for step in tables}
        self._keys = [key for key in base | overlay if key in base or key not in of_instances]
        self._tables: dict[str, _Table | None] = {}

    def all(self) -> Iterator[Call]:
        for key in self._of_instances.keys() - set(self._keys):
            self._refuse_undeclared(self._of_instances[key])
        for key in self._keys:
            calls = [call for call in self._table(key).calls.values() if isinstance(call, Call)]
            if not calls:
                with self._scope.at(None):
                    self._protect_uncalled(key)
            yield from calls

    def _protect_uncalled(self, key: str) -> None:
        """Record the `protect` settings of a module that is not called, since its objects may still exist."""
        layers = [tables[key] for tables in (self._base, self._overlay) if key in tables]
        if not self._malformed(key, layers):
            with suppress(BadValueError):
                file = self._file(self._address(key), (layers[0] | layers[-1]).get("source"))
                protect_tables(self._context, file, self._address(key), self._callers)

    def named(self, key: str, instance: str | None) -> list[Call] | BadValueError:
        """Return the calls that a reference names. An error that was already reported is returned, not raised."""
        if key not in self._base and key not in self._overlay:
            remedy = self._scope.suggester.suggest(key, self._keys, f"Declare [{MODULE}.{key}].")
            raise BadValueError(f"{MODULE}.{key} is not declared", remedy)
        table, address = self._table(key), self._address(key, None if instance == "*" else instance)
        if table.error:
            return table.error
        shown = as_written(address, self._scope.module)
        if address in self._context.declared.disabled_modules and instance != "*":
            raise BadValueError(f"{shown} is disabled", "Enable it, or remove what refers to it.")
        if table.calls and table.has_instances != (instance is not None):
            if not table.has_instances:
                raise BadValueError(f"{shown.table} has no `for_each`", "Leave out the brackets.")
            example = as_written(next(iter(table.calls)), self._scope.module)
            raise BadValueError(f"{shown} has `for_each`", f"Name one, as in {example}, or [*].")
        if instance != "*" and address not in table.calls:
            known = [as_written(call, self._scope.module) for call in table.calls]
            remedy = self._scope.suggester.suggest(shown, known, "Add it to that table's `for_each`.")
            raise BadValueError(f"{shown} is not declared", remedy)
        found = list(table.calls.values()) if instance == "*" else [table.calls[address]]
        errors = (call for call in found if isinstance(call, BadValueError))
        return next(errors, [call for call in found if isinstance(call, Call)])

    def _address(self, key: str, instance: int | str | None = None) -> Address:
        return Address.of(MODULE, key, instance, self._scope.module)

    def _table(self, key: str) -> _Table:
        if key not in self._tables:
            self._tables[key] = None
            with self._scope.at(None):
                self._tables[key] = self._read(key)
        if not (table := self._tables[key]):
            raise BadValueError(f"{MODULE}.{key} needs its own outputs in order to be called", "Use a variable.")
        return table

    def _read(self, key: str) -> _Table:
        declared, layers = self._context.declared, [t[key] for t in (self._base, self._overlay) if key in t]
        if error := self._malformed(key, layers):
            return _Table({}, error=self._refuse(Problem(""), error))
        address, table, instances = self._address(key), self._merged(layers), None
        own = dict(self._of_instances.get(key, {}))
        declared.modules.add(address)
        try:
            if not (own or mentions_instance(table.get("enabled")) or self._setting(address, CALL["enabled"], table)):
                declared.disabled_modules.add(address)
                return _Table({})
            if FOR_EACH.path in table:
                instances = self._read_value(address, FOR_EACH.path, partial(instances_of, self._scope), table)
        except BadValueError as error:
            declared.unresolved.add(address)
            return _Table({}, error=error)
        self._context.count(calls=1 if instances is None else len(instances))
        calls: dict[Address, Call | BadValueError] = {}
        for instance in [None] if instances is None else instances:
            at = address.with_instance(instance.key) if instance else address
            with self._scope.at(instance):
                try:
                    of_stage = [own.pop(at.step)] if at.step in own else []
                    if call := self._call(at, self._merged(layers + of_stage) if instance else table, instance):
                        calls[at] = call
                except BadValueError as error:
                    declared.unresolved.add(at)
                    calls[at] = error
        self._refuse_undeclared(own)
        return _Table(calls, instances is not None)

    def _malformed(self, key: str, layers: list[Any]) -> VariableError | None:
        if not all(isinstance(layer, dict) for layer in layers):
            fault = BadValueError("expected a table", f"Write [{MODULE}.KEY], with single brackets and a `source`.")
        elif not re.fullmatch(KEY, key) or len(key) > limits.NAME_LENGTH:
            fault = BadValueError("this is not a key", f"Use up to {limits.NAME_LENGTH} letters, digits, `_` and `-`.")
        elif key not in self._base and "source" not in layers[0]:
            remedy = self._scope.suggester.suggest(key, self._base, f"Declare [{MODULE}.{key}], or give its `source`.")
            fault = BadValueError("the stage changes it, but it is not declared", remedy)
        else:
            return None
        return VariableError(self._scope.problem((MODULE, key), "", "", f"{MODULE}.{key}"), fault)

    def _merged(self, layers: list[Table]) -> Table:
        """Merge the tables of a call. `vars` merge, and every other key of a stage replaces the base's."""
        table = layers[0]
        for top in layers[1:]:
            passed = [self._scope.unfold(each.get(_VARS, {})) for each in (table, top)]
            table = table | top
            if all(isinstance(each, dict) for each in passed):
                unfolded = ({name: self._scope.unfold(raw) for name, raw in each.items()} for each in passed)
                table[_VARS] = merged(*unfolded)
        return table

    def _call(self, address: Address, table: Table, instance: Instance | None) -> Call | None:
        declared = self._context.declared
        if not self._setting(address, CALL["enabled"], table):
            declared.disabled_modules.add(address)
            return None
        declared.modules.add(address)
        # A value that is not a table is reported where its own key is read.
        of_stage = (self._overlay.get(step) for step in dict.fromkeys([address.key, address.step]))
        staged = [layer for layer in of_stage if isinstance(layer, dict)]
        for key in (table.keys() - CALL.keys() - set(INSIDE)) | (self._base.get(address.key, {}).keys() & set(INSIDE)):
            self._context.report.add(self._place(address, key)._replace(**_unknown_key(key, self._scope)))
        file = self._read_value(address, "source", partial(self._file, address), table)
        sources = file.sources.as_called(partial(self._place, address))
        place, is_instance = partial(self._place, address), bool(instance) and address.step in self._overlay
        try:
            overlay = overlay_of(staged, self._scope, place, is_instance=is_instance)
        except BadValueError as error:
            raise self._refuse(place(), error) from None
        if overlay:
            stage = ("stage", self._scope.sources.overlay or "", MODULE)
            sources = StagedSources(sources, self._scope.sources, [(*stage, address.step), (*stage, address.key)])
        document = module_sections(file.document, self._context.report, sources, address)
        declared.unresolved.update(
            f"{address}.{meant_section(name, list(KINDS)) or name}" for name in file.document.keys() - document.keys()
        )
        self._context.count(fields=sum(map(len, [*document.values(), *overlay.values()])))
        defaults = variables(document.get(_VARS, {}), {}, self._context.report, sources)
        passed = self._read_value(address, _VARS, self._passed, {_VARS: {}} | table)
        values = self._variables(address, instance, defaults, passed)
        scope = Scope(self._scope.globals, sources, values, (*address.module, address.step), file.folder)
        if needs := self._setting(address, CALL["depends_on"], table):
            declared.module_orderings[address] = Ordering(needs, partial(self._place, address, "depends_on"))
        return Call(address, scope, document, overlay, (*self._callers, file.identity))

    def _file(self, address: Address, raw: Any) -> ModuleFile:
        if raw is None or not (source := self._parse(CALL["source"], raw)):
            raise BadValueError("it is missing", f"Add it. {CALL['source'].doc}")
        try:
            file = self._context.files.read(self._scope.folder, source)
        except StackError as error:
            first = error.problems[0]
            caller = self._scope.sources.as_called(partial(self._place, address)).with_caller("")
            place = first._replace(message="", remedy=caller)
            raise VariableError(place, BadValueError(first.message, first.remedy)) from None
        if file.identity in self._callers:
            message = f"modules call each other in a cycle: {describe(file.name)} leads back to itself"
            raise BadValueError(message, "Remove one of the calls.")
        if len(self._callers) > limits.REFERENCE_DEPTH:
            raise BadValueError(f"modules nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")
        return file

    def _passed(self, raw: Any) -> Table:
        passed = self._scope.shape(raw)
        if not isinstance(passed := escaped(self._scope.expand(raw)) if passed is None else passed, dict):
            raise BadValueError("expected a table", "Write vars = { NAME = VALUE }.")
        return passed

    def _variables(self, address: Address, instance: Instance | None, defaults: Table, passed: Table) -> Table:
        values, unused = dict(defaults), [name for name in defaults if name not in passed]
        for name, raw in passed.items():
            place = partial(self._place, address, _VARS, name)
            if name in defaults:
                values[name] = Foreign(raw, self._scope, instance, place)
                continue
            known = f"Its variables are {', '.join(list(defaults)[:20])}." if defaults else "It has no [vars]."
            fault = BadValueError("the module has no such variable", self._scope.suggester.suggest(name, unused, known))
            self._refuse(place(), fault)
        for name in unused:
            if defaults[name] is Absent.REQUIRED:
                fault = BadValueError(f"the module's variable `{name}` is required", f"Pass it: vars.{name} = ...")
                values[name] = self._refuse(self._place(address), fault)
        return values

    def _setting(self, address: Address, spec: Field, table: Table) -> Any:
        return (
            self._read_value(address, spec.path, partial(self._parse, spec), table)
            if spec.path in table
            else spec.default
        )

    def _parse(self, spec: Field, raw: Any) -> Any:
        expanded = self._scope.expand(raw)
        expanded = as_addresses(expanded, self._scope.module) if spec is CALL["depends_on"] else expanded
        return parse_setting(spec, expanded, self._context.fields.secrets, is_shown=spec is CALL["source"])

    def _read_value(self, address: Address, key: str, read: Any, table: Table) -> Any:
        """Read one key. An error is reported here, and raised again in a form that is not reported twice."""
        try:
            return read(table.get(key))
        except BadValueError as error:
            raise self._refuse(self._place(address, key), error) from None

    def _refuse(self, place: Problem, error: BadValueError) -> BadValueError:
        self._context.report.refuse(error, place)
        return error if isinstance(error, UnsetError | VariableError) else VariableError(place, error)

    def _place(self, address: Address, *path: str) -> Problem:
        sources = self._scope.sources
        stage: KeyPath = ("stage", sources.overlay or "", MODULE)
        tables = [(*stage, address.step), (*stage, address.key), (MODULE, address.key)]
        file, line = sources.locate(tables if address.step in self._overlay and address.instance else tables[1:], path)
        return Problem(f"`{'.'.join(path)}`: " if path else "", sources.with_caller(""), address, file, line)

    def _refuse_undeclared(self, tables: Table) -> None:
        for step in tables:
            message, remedy = "the stage changes it, but it is not declared", "Name an instance of a `for_each`."
            self._context.report.add(self._scope.problem((MODULE, step), message, remedy, f"{MODULE}.{step}"))


def _unknown_key(key: str, scope: Scope) -> dict[str, Any]:
    otherwise = f"The keys here are {', '.join(CALL)}. To pass it to the module, write vars.{key}."
    if key in INSIDE:
        otherwise = "Give the module a variable for this, or move it under [stage.NAME] or [stage.default]."
    remedy = "Use `for_each`." if key == "count" else scope.suggester.suggest(key, CALL, otherwise)
    return {"message": f"unknown key `{key}`", "remedy": scope.sources.with_caller(remedy)}
