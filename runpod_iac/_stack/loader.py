"""Loading a stack: every problem is found and reported together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import Transient
from runpod_iac._kinds.values import BadValueError
from runpod_iac._redaction import Redactor
from runpod_iac._stack.common import SETTINGS
from runpod_iac._stack.files import display
from runpod_iac._stack.graph import Graph
from runpod_iac._stack.limits import TooLargeError
from runpod_iac._stack.model import DEFAULT_STAGE, SecretText, Snapshot, Stack, parts_in, redacted
from runpod_iac._stack.overlay import Table, with_stage_vars
from runpod_iac._stack.references import Absent, Missing, Scope, UnsetError, VariableError
from runpod_iac._stack.report import Report, TooManyProblemsError
from runpod_iac._stack.resources import Declarations
from runpod_iac._stack.sections import Sections
from runpod_iac._stack.snapshot import plain
from runpod_iac._stack.sources import Sources
from runpod_iac._stack.suggestions import Suggester, unknown_field
from runpod_iac._stack.tables import Disguise, parse_setting
from runpod_iac._stack.variables import from_environment, variables

DEFAULT_FILE = "stack.toml"
_UNNAMED = "unnamed"


@frozen
class Needs:
    """What a command cannot do without."""

    secrets: bool = True
    vars: bool = True
    resources: bool = True
    """Otherwise what is wrong with them is kept in `Stack.problems`."""
    stage: bool = True
    """Whether `require_stage` holds."""
    task: str = ""
    """The one task whose secrets and variables are needed."""


NAMES_ONLY = Needs(secrets=False, vars=False, resources=False)


@frozen
class Inputs:
    path: Path
    stage: str | None = None
    vars: Mapping[str, str] = field(factory=dict)
    environ: Mapping[str, str] = field(factory=dict, repr=False)
    needs: Needs = Needs()
    disguise: Disguise | None = None
    overlay: str | None = None
    """The stage table to use, whichever one the stage's name would pick."""


def stack_file(path: Path) -> Path:
    return path / DEFAULT_FILE if os.path.isdir(path) else path


def read(path: Path) -> tuple[Sources, Table]:
    if not os.path.exists(path):
        remedy = "Run `rpctl init` to start one, or point to yours with -f."
        raise StackError([Problem("there is no such stack file", remedy, file=display(path))])
    sources = Sources(display(path))
    return sources, sources.read(path)


def load(inputs: Inputs) -> Stack:
    return load_document(inputs, *read(inputs.path))


def load_document(inputs: Inputs, sources: Sources, document: Table) -> Stack:
    return _Loader(inputs, sources).load(document, None)


def load_snapshot(inputs: Inputs, snapshot: Snapshot, label: str) -> Stack:
    """The stack as it was, with today's secrets."""
    return _Loader(inputs, Sources(label)).load(snapshot.document, snapshot.vars)


class _Loader:
    def __init__(self, inputs: Inputs, sources: Sources) -> None:
        self.inputs = inputs
        self.sources = sources
        self.stage = inputs.stage or DEFAULT_STAGE
        self.suggester = Suggester()
        self.secrets: dict[str, str] = {}
        self.fatal = Report(sources, self._is_needed)
        """What no command can go on with."""
        self.report = Report(sources, self._is_needed)

    def load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack:
        self.sources.overlay = None
        last: list[Problem] = []
        try:
            stack = self._load(document, saved_vars)
        except (TooLargeError, TooManyProblemsError) as error:
            stack, last = None, [self.sources.problem((), error.message, error.remedy)]
        if not stack or self.fatal.problems or (stack.problems and self.inputs.needs.resources):
            problems = self.fatal.problems + (stack.problems if stack else self.report.problems) + last
            raise StackError(redacted(problems, Redactor(self.secrets.values())))
        return stack

    def _load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack | None:
        sections = Sections(document, self.fatal, self.suggester)
        self.sources.overlay = self.inputs.overlay or sections.choose(self.stage)
        base, overlay = sections.base, sections.overlays.get(self.sources.overlay or "", {})
        declared = with_stage_vars(base.get("vars", {}), overlay.get("vars", {}))
        outside = from_environment(declared, self.inputs.environ) if saved_vars is None else saved_vars
        given = {name: text for name, text in {**outside, **self._given(sections)}.items() if name in declared}
        values = variables(declared, given, self.fatal)
        scope = Scope(self.stage, self.inputs.path.parent, values, self.inputs.environ, self.suggester)
        self.secrets = scope.secrets
        settings = self._settings(base.get("stack", {}) | overlay.get("stack", {}), scope, sections)
        # In the wrong stage, or with variables that were not read, most of what follows would be false alarms.
        if not (self._has_its_stage(settings, sections) and self.sources.overlay) or "vars" in sections.misspelt:
            return None
        stack = Stack(
            name=scope.stack_name,
            stage=self.stage,
            path=self.inputs.path,
            snapshot=Snapshot(base | {"stage": {self.stage: overlay}}, given),
            files=self.sources.paths,
            stages=list(sections.overlays),
            requires_stage=bool(settings.get("require_stage")),
            state=settings.get("state"),
            max_hourly_cost=settings.get("max_hourly_cost"),
            vars=plain(declared) | given,
            state_places=_state_places(sections),
        )
        try:
            self._declare(stack, sections, overlay, scope)
            stack.secrets, stack.files = dict(scope.secrets), stack.files + scope.files
            self._check_unused(scope, base.get("vars", {}))
        except TooManyProblemsError as error:
            stack.problems = [self.sources.problem((), error.message, error.remedy)]
        redact = Redactor(scope.secrets.values())
        stack.problems = redacted(self.report.problems + stack.problems, redact)
        stack.warnings = redacted(self.report.warnings, redact)
        return stack

    def _given(self, sections: Sections) -> Mapping[str, str]:
        """A variable that only another stage has is no mistake: CI passes the same flags to every stage."""
        known = {name for table in [sections.base, *sections.overlays.values()] for name in table.get("vars", {})}
        for name in self.inputs.vars:
            if name not in known and "vars" not in sections.misspelt:
                remedy = self.suggester.suggest(name, known, "Declare it in [vars].")
                self.fatal.add(Problem(f"--var {name}: no such variable", remedy))
        return self.inputs.vars

    def _settings(self, table: Table, scope: Scope, sections: Sections) -> Table:
        settings: dict[str, Any] = {}
        is_name_reported = "stack" in sections.misspelt
        # The name goes first, since the others may use it.
        for key in sorted(table, key=lambda key: key != "name"):
            scope.stack_name = "" if key == "name" else settings.get("name") or _UNNAMED
            if key not in SETTINGS:
                message, remedy, meant = unknown_field(key, tuple(SETTINGS))
                self.fatal.add_at(("stack", key), message, remedy)
                is_name_reported |= meant == "name"
                continue
            try:
                settings[key] = parse_setting(SETTINGS[key], table[key], scope)
            except BadValueError as error:
                place = self.sources.problem(("stack", key), f"`stack.{key}`: ", "")
                if isinstance(error, UnsetError) and self._locates_state(key):
                    error = BadValueError(error.message, error.remedy)
                self.fatal.refuse(error, place)
                is_name_reported |= key == "name"
        if not settings.get("name") and not is_name_reported:
            self.fatal.add_at(("stack", "name"), "the stack has no name", 'Add [stack] with name = "my-app".')
        scope.stack_name = settings.get("name") or _UNNAMED
        return settings

    def _locates_state(self, key: str) -> bool:
        """Even a command that needs no variable and no secret must find the right state."""
        return key == "name" or (key == "state" and not self.inputs.needs.resources)

    def _has_its_stage(self, settings: Table, sections: Sections) -> bool:
        if self.inputs.stage or not (settings.get("require_stage") and self.inputs.needs.stage):
            return True
        remedy = f"Pass --stage or set RPCTL_STAGE. The stages are {', '.join(sections.overlays) or DEFAULT_STAGE}."
        self.fatal.add_at(("stack", "require_stage"), "this stack requires a stage", remedy)
        return False

    def _is_needed(self, address: str, missing: Missing) -> bool:
        needs, kind = self.inputs.needs, KINDS.get(address.partition(".")[0])
        if kind and isinstance(kind, Transient):
            return address == needs.task
        return needs.secrets if missing.is_secret else needs.vars

    def _declare(self, stack: Stack, sections: Sections, overlay: Table, scope: Scope) -> None:
        declared = Declarations(self.stage, self.sources, scope, self.report, self.inputs.disguise)
        declared.unsure |= sections.misspelt
        declared.read(sections.base, overlay)
        graph = Graph(declared, self.report, self.suggester)
        for address, resource in graph.connect().items():
            (stack.tasks if isinstance(resource.kind, Transient) else stack.resources)[address] = resource
        for name, raw in (sections.base.get("output", {}) | overlay.get("output", {})).items():
            try:
                if (value := _output(raw, scope, graph)) is not Absent.OMITTED:
                    stack.outputs[name] = value
            except BadValueError as error:
                self.report.refuse(error, self.sources.problem(("output", name), "", "", f"output.{name}"))

    def _check_unused(self, scope: Scope, defaults: Table) -> None:
        for name in scope.unused_vars:
            if name not in defaults and (remedy := self.suggester.suggest(name, defaults)):
                message = f"the stage sets the variable `{name}`, which nothing uses"
                self.report.warn(self.sources.problem(("vars", name), message, remedy))
            try:
                scope.variable(name)
            except BadValueError as error:
                if isinstance(error, VariableError):
                    self.report.refuse(error, Problem(""))


def _state_places(sections: Sections) -> list[str]:
    places = (table.get("stack", {}).get("state") for table in [sections.base, *sections.overlays.values()])
    return sorted({place for place in places if isinstance(place, str) and "${" not in place})


def _output(raw: Any, scope: Scope, graph: Graph) -> Any:
    holds_secret = BadValueError("an output cannot hold a secret", "Outputs are kept in the state. Remove it.")
    try:
        value = scope.expand(raw)
    except UnsetError as error:
        raise holds_secret if error.is_secret else error from None
    if any(isinstance(part, SecretText) for part in parts_in(value)):
        raise holds_secret
    for fault in graph.faults(value):
        raise BadValueError(*fault)
    return value
