"""Loads a stack in three phases, and reports all its problems together.

1. `read/` joins the files into one document, and finds the table of the stage.
2. `expand/` gives the variables their values, and fills in each `${...}`.
3. `resources/` and `modules/` turn tables into typed resources, in the order of their dependencies.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import Problem, StackError
from runpod_iac._files import display_path
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._redaction import MASK, Redactor
from runpod_iac._stack.errors import NOT_READ, Missing
from runpod_iac._stack.expand.credentials import CredentialSearch
from runpod_iac._stack.expand.lookup import Globals
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.settings import read_policy, read_settings
from runpod_iac._stack.expand.variables import VarDeclarations, check_unused, from_environment, variables, with_recalled
from runpod_iac._stack.limits import SizeBudget, TooLargeError
from runpod_iac._stack.model import (
    DEFAULT_STAGE,
    Recalled,
    Remote,
    SavedModule,
    Snapshot,
    Stack,
    redacted,
)
from runpod_iac._stack.modules.instances import Module
from runpod_iac._stack.read.module_files import ModuleFiles
from runpod_iac._stack.read.overlay import Table, merged, with_stage_vars
from runpod_iac._stack.read.sections import Sections
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import Report, TooManyProblemsError
from runpod_iac._stack.resources.context import LoadContext
from runpod_iac._stack.resources.field_values import Disguise, FieldReader
from runpod_iac._stack.suggestions import Suggester
from runpod_iac._stack.var_values import plain
from runpod_iac._structs import HiddenFields, evolve

DEFAULT_FILE = "stack.toml"


class Needs(Struct, frozen=True):
    """Which parts of a stack a command needs. A problem in any other part does not stop the command."""

    secrets: bool = True
    vars: bool = True
    resources: bool = True
    """If false, problems with resources are kept in `Stack.problems` and not raised."""
    stage: bool = True
    """Whether the `require_stage` setting is enforced."""
    task: str = ""
    """The one task whose secrets and variables are needed."""
    is_offline: bool = False
    """The command reads no state over the network, so it lacks other stacks' outputs and maybe remembered variables."""

    @property
    def reads_remotes(self) -> bool:
        """A command that does without the resources never waits for another stack's state."""
        return self.resources and not self.is_offline

    def requires(self, place: str, missing: Missing) -> bool:
        """Whether the command needs this secret or variable for what is at this address."""
        if (address := Address.parse(place)) and isinstance(KINDS.get(address.kind), Transient):
            return address == self.task
        return self.secrets if missing.is_secret else self.vars


NAMES_ONLY = Needs(secrets=False, vars=False, resources=False)


class Inputs(HiddenFields, Struct, frozen=True):
    """Everything from outside the files that decides what a stack means."""

    path: Path
    stage: str | None = None
    vars: Mapping[str, str] = {}
    environ: Mapping[str, str] = {}
    needs: Needs = Needs()
    disguise: Disguise | None = None
    overlay: str | None = None
    """The name of the stage table to use, in place of the table that the stage's name matches."""
    recall: Callable[[Stack, Needs], dict[str, Recalled] | None] | None = None
    """Finds the remembered variables of a stack that has no resources yet. Returns None if the state was not read."""
    recalled: Mapping[str, Recalled] | None = None
    """Values to use in place of asking `recall`, whether or not their variables are remembered."""
    promoted_from: str | None = None
    read_remote: Callable[[Stack, Remote], Mapping[str, Any]] | None = None
    """Reads the outputs of another stack, or raises RpctlError.

    The stack that it is given may have no resources yet.
    """
    on_read: Callable[[list[Path], list[str]], None] = lambda files, includes: None
    """Called with the files that were read or looked for and with the globs of `include`, even if the load fails."""


def stack_file(path: Path) -> Path:
    return path / DEFAULT_FILE if os.path.isdir(path) else path


def read(path: Path, sources: Sources | None = None) -> tuple[Sources, Table]:
    if not os.path.exists(path):
        remedy = f"Run {advice.quoted('init')} to start one, or point to yours with -f."
        raise StackError([Problem("there is no such stack file", remedy, file=display_path(path))])
    sources = sources or Sources(display_path(path))
    return sources, sources.read(path)


def load(inputs: Inputs) -> Stack:
    sources = Sources(display_path(inputs.path))
    loader = _Loader(inputs, sources, {})
    try:
        with _collector_paused():
            return loader.load(read(inputs.path, sources)[1], None)
    finally:
        files = [inputs.path, *sources.looked_for, *loader.modules.paths, *loader.secrets.files]
        inputs.on_read(files, sources.includes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause garbage collection. A load keeps most objects that it creates, so collecting is slow and frees little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_document(inputs: Inputs, sources: Sources, document: Table) -> Stack:
    return _Loader(inputs, sources, {}).load(document, None)


def load_snapshot(inputs: Inputs, snapshot: Snapshot, label: str) -> Stack:
    """Load a saved copy of a stack, with the current values of its secrets."""
    inputs = evolve(inputs, recalled=snapshot.recalled)
    return _Loader(inputs, Sources(label), snapshot.modules, snapshot.remotes).load(snapshot.document, snapshot.vars)


class _Loader:
    """Runs the phases for one document."""

    def __init__(
        self,
        inputs: Inputs,
        sources: Sources,
        saved_modules: Mapping[str, SavedModule],
        saved_outputs: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.inputs = inputs
        self.sources = sources
        self.stage = inputs.stage or DEFAULT_STAGE
        self.suggester = Suggester()
        self.budget = SizeBudget()
        self.secrets = Secrets(inputs.path.parent, inputs.environ, self.budget)
        self.modules = ModuleFiles(inputs.path.parent, saved_modules)
        self.saved_outputs = saved_outputs or {}
        self.credentials = CredentialSearch()
        self.unread_vars: list[str] = []
        """The remembered variables, if the state was not read. They may have values, so they are not reported."""
        self.fatal = Report(sources, self._requires)
        """The problems that stop every command."""
        self.report = Report(sources, self._requires)
        """The problems that stop only a command that needs the resources."""

    def _requires(self, place: str, missing: Missing) -> bool:
        return missing.variable not in (*self.unread_vars, NOT_READ) and self.inputs.needs.requires(place, missing)

    def load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack:
        stack, over_limit = None, []
        try:
            sections = self._read(document)
            if expanded := self._expand(sections, saved_vars):
                stack = self._add_resources(sections, *expanded)
        except (TooLargeError, TooManyProblemsError) as error:
            over_limit = [self.sources.problem((), error.message, error.remedy)]
        if not stack or self.fatal.problems or (stack.problems and self.inputs.needs.resources):
            problems = self.fatal.problems + (stack.problems if stack else self.report.problems) + over_limit
            redact = Redactor([*self.secrets.values.values(), *self.credentials.secrets], names=[self.stage])
            raise StackError(redacted(problems, redact))
        return stack

    # Phase 1: read

    def _read(self, document: Table) -> Sections:
        # `validate` loads every stage with the same `Sources`, so the stage of the last load is cleared first.
        self.sources.overlay = None
        self.credentials.in_document(document, self.sources)
        sections = Sections(document, self.fatal, self.suggester)
        self.sources.overlay = self.inputs.overlay or sections.choose(self.stage)
        sections.overlay = sections.overlays.get(self.sources.overlay or "", {})
        return sections

    # Phase 2: expand

    def _expand(self, sections: Sections, saved_vars: Mapping[str, str] | None) -> tuple[Stack, Scope, Table] | None:
        """Return a stack without resources, the scope of its file, and its settings. None means that loading stops."""
        stage_vars = sections.overlay.get("vars", {})
        declared = with_stage_vars(sections.base.get("vars", {}), stage_vars)
        given = self._given_vars(sections, declared, saved_vars)
        values = variables(declared, given, self.fatal, self.sources)
        globals = Globals(self.stage, self.suggester, self.budget)
        declarations = VarDeclarations(declared, stage_vars, given, globals, self.sources)
        recalled = self.inputs.recalled
        if recalled is None:
            recalled = self._recall(sections.staged("stack"), values, declarations)
        recalled = {name: each for name, each in recalled.items() if name in declared and name not in given}
        scope = Scope(globals, self.sources, with_recalled(values, recalled))
        settings = read_settings(sections, scope, self.secrets, self.fatal, needs_state=not self.inputs.needs.resources)
        # In the wrong stage, or with variables that were not read, most later problems would be false alarms.
        if not (self._check_stage_is_given(settings, sections) and self.sources.overlay) or "vars" in sections.misspelt:
            return None
        remember = [name for name in settings.get("remember") or () if name in declared]
        document = sections.base | {"stage": {self.stage: sections.overlay}}
        stack = Stack(
            name=globals.stack_name,
            stage=self.stage,
            path=self.inputs.path,
            snapshot=Snapshot(document, given, self.modules.used, recalled),
            files=self.sources.paths,
            stages=list(sections.overlays),
            requires_stage=bool(settings.get("require_stage")),
            state=settings.get("state"),
            max_hourly_cost=settings.get("max_hourly_cost"),
            vars=plain(declared) | {name: each.value for name, each in recalled.items()} | given,
            variables=declarations.described(globals.stack_name, remember, scope.vars, recalled),
            promoted_from=self.inputs.promoted_from,
            remember=remember,
            state_places=sections.state_places,
        )
        return stack, scope, settings

    def _given_vars(self, sections: Sections, declared: Table, saved_vars: Mapping[str, str] | None) -> dict[str, str]:
        """Return the text of each variable that is set from outside the file."""
        # A variable that only another stage declares is accepted, because CI passes the same flags to every stage.
        known = sections.all_vars
        for name in self.inputs.vars:
            if name not in known and "vars" not in sections.misspelt:
                remedy = self.suggester.suggest(name, known, "Declare it in [vars].")
                self.fatal.add(Problem(f"--var {name}: no such variable", remedy))
        outside = from_environment(declared, self.inputs.environ) if saved_vars is None else saved_vars
        given = {name: text for name, text in {**outside, **self.inputs.vars}.items() if name in declared}
        self.credentials.in_variables(given)
        return given

    def _recall(self, table: Table, values: Table, declarations: VarDeclarations) -> dict[str, Recalled]:
        """Return the values that earlier applies gave to the remembered variables. `table` is `[stack]`."""
        if "remember" not in table or not self.sources.overlay:
            return {}
        from runpod_iac._stack.expand.remember import early_settings

        inputs = self.inputs
        scope = Scope(Globals(self.stage, self.suggester, self.budget), self.sources, values)
        early = early_settings(table, scope, self.secrets, self.report)
        if not (early and inputs.recall) or (early["require_stage"] and not inputs.stage and inputs.needs.stage):
            return {}
        names = [name for name in early["remember"] or () if name in values]
        snapshot = Snapshot({}, dict(declarations.given))
        stack = Stack(early["name"], self.stage, inputs.path, snapshot, [], [], state=early["state"], remember=names)
        stack.variables = declarations.described(stack.name, names, values, {})
        if (recalled := inputs.recall(stack, inputs.needs)) is None:
            self.unread_vars = names
        return {name: each for name, each in (recalled or {}).items() if name in names}

    def _check_stage_is_given(self, settings: Table, sections: Sections) -> bool:
        if self.inputs.stage or not (settings.get("require_stage") and self.inputs.needs.stage):
            return True
        remedy = f"Pass --stage or set RPCTL_STAGE. The stages are {', '.join(sections.overlays) or DEFAULT_STAGE}."
        self.fatal.add_at(("stack", "require_stage"), "this stack requires a stage", remedy)
        return False

    # Phase 3: resources

    def _add_resources(self, sections: Sections, stack: Stack, scope: Scope, settings: Table) -> Stack:
        try:
            self._declare_remotes(sections, stack, scope)
            stack.policy = read_policy(sections, scope, self.secrets, self.report)
            self._declare_resources(sections, stack, scope)
            self._check_unused_vars(sections, scope)
            if settings.get("remember"):
                self._check_remembered(sections, stack, scope, settings["remember"])
            self._refuse_credentials(stack)
        except TooManyProblemsError as error:
            stack.problems = [self.sources.problem((), error.message, error.remedy)]
        stack.files = stack.files + self.modules.paths
        stack.credentials = self.credentials.secrets
        finish(stack, self.secrets, self.report)
        return stack

    def _declare_remotes(self, sections: Sections, stack: Stack, scope: Scope) -> None:
        if not (tables := merged(sections.base.get("remote", {}), sections.overlay.get("remote", {}))):
            scope.globals.remotes = {}
            return
        from runpod_iac._stack.expand.remotes import Remotes

        read = self.inputs.read_remote if self.inputs.needs.reads_remotes else None
        remotes = Remotes(scope, self.saved_outputs, partial(read, stack) if read else None)
        stack.remotes = remotes.declare(tables, self.secrets, self.report)
        stack.snapshot = evolve(stack.snapshot, remotes=remotes.used)
        scope.globals.remotes = remotes.finders()

    def _declare_resources(self, sections: Sections, stack: Stack, scope: Scope) -> None:
        context = LoadContext(FieldReader(self.secrets, self.report, self.inputs.disguise), self.report, self.modules)
        declared = context.declared
        declared.unresolved |= sections.misspelt
        stack.is_unresolved = declared.is_unresolved
        main = Module(context, scope, sections.base, sections.overlay, (os.path.realpath(self.inputs.path),))
        graph = main.declare()
        stack.disabled, stack.protected, stack.moves = declared.disabled, declared.protected, declared.moves
        for address, resource in graph.connect().items():
            (stack.tasks if isinstance(resource.kind, Transient) else stack.resources)[address] = resource
        if needed := {*stack.needed_tasks, *graph.unresolved_needs}:
            # A task that an apply runs needs its secrets and variables as a resource does.
            places = {*needed, *(address.table for address in needed)}
            self.report.require(lambda place, missing: place in places and self._requires("", missing))
        stack.outputs = main.read_outputs(graph)

    def _check_unused_vars(self, sections: Sections, scope: Scope) -> None:
        defaults = sections.base.get("vars", {})
        for name in scope.unused_vars:
            if name not in defaults and (remedy := self.suggester.suggest(name, defaults)):
                message = f"the stage sets the variable `{name}`, which nothing uses"
                self.report.warn(self.sources.problem(("vars", name), message, remedy))
        check_unused(scope, self.report)

    def _check_remembered(self, sections: Sections, stack: Stack, scope: Scope, names: list[str]) -> None:
        from runpod_iac._stack.expand import remember

        remember.check_names(names, sections.all_vars, scope, self.report)
        remember.refuse_secrets(stack, self.secrets, self.inputs.environ, self.report)
        stack.vars = {**stack.vars, **remember.resolved_defaults(stack, scope, self.report)}

    def _refuse_credentials(self, stack: Stack) -> None:
        search = self.credentials
        for module in self.modules.files:
            search.in_document(module.document, module.sources)
        search.in_variables({name: each.value for name, each in (stack.snapshot.recalled or {}).items()})
        search.in_results(stack, self.sources)
        if self.inputs.needs.resources:
            for problem in search.problems:
                self.report.add(problem)
        elif search.secrets:
            # A command such as `restart` must keep working, but it may record the variables in the history.
            stack.vars = {name: MASK if search.first_in(value) else value for name, value in stack.vars.items()}


def finish(stack: Stack, secrets: Secrets, report: Report) -> None:
    """Give a stack the secrets that were read for it, and its problems and warnings with those secrets masked."""
    stack.secrets = stack.secrets | secrets.values
    stack.files = stack.files + secrets.files
    for address, resource in (stack.resources | stack.tasks).items() if report.addresses else ():
        resource.has_problems |= address in report.addresses
    uses_s3 = (secrets.environ.get("RPCTL_STATE") or stack.state or "").startswith("s3:")
    for warning in secrets.environ.warnings_for(secrets.names, uses_s3=uses_s3):
        report.warn(warning)
    stack.problems, stack.warnings = report.problems + stack.problems, report.warnings
    if stack.problems or stack.warnings:
        redact = stack.redact
        stack.problems, stack.warnings = redacted(stack.problems, redact), redacted(stack.warnings, redact)
