"""Loading a stack: every problem is found and reported together."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._redaction import MASK, Redactor
from runpod_iac._stack.expand.credentials import CredentialSearch
from runpod_iac._stack.expand.faults import NOT_READ, Absent, Missing, UnsetError, VariableError
from runpod_iac._stack.expand.lookup import Globals
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.remotes import Remotes
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.variables import VarDeclarations, from_environment, variables, with_recalled
from runpod_iac._stack.first_release import reconciled
from runpod_iac._stack.keys import POLICY, SETTINGS
from runpod_iac._stack.limits import SizeBudget, TooLargeError
from runpod_iac._stack.model import (
    DEFAULT_STAGE,
    KeptModule,
    Recalled,
    Remote,
    SecretText,
    Snapshot,
    Stack,
    parts_in,
    redacted,
)
from runpod_iac._stack.modules.files import ModuleFiles
from runpod_iac._stack.modules.instances import Module
from runpod_iac._stack.read.environment import Environment
from runpod_iac._stack.read.files import display
from runpod_iac._stack.read.overlay import Table, merged, with_stage_vars
from runpod_iac._stack.read.sections import Sections
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import Report, TooManyProblemsError
from runpod_iac._stack.resources.field_values import Disguise, FieldReader
from runpod_iac._stack.resources.shared import Loading
from runpod_iac._stack.resources.tables import parse_setting
from runpod_iac._stack.stored.snapshot import plain
from runpod_iac._stack.suggestions import Suggester, unknown_field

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
    is_offline: bool = False
    """It reads no state over the network, and so does without other stacks, and perhaps a remembered variable."""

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


@frozen
class Inputs:
    """Everything from outside the files that decides what a stack means."""

    path: Path
    stage: str | None = None
    vars: Mapping[str, str] = field(factory=dict)
    environ: Mapping[str, str] = field(factory=dict, repr=False)
    needs: Needs = Needs()
    disguise: Disguise | None = None
    overlay: str | None = None
    """The stage table to use, whichever one the stage's name would pick."""
    recall: Callable[[Stack, Needs], dict[str, Recalled] | None] | None = None
    """Given a stack with no resources yet, it finds the remembered variables. None means that it could not look."""
    recalled: Mapping[str, Recalled] | None = None
    """Values to use in place of asking `recall`, whether or not their variables are remembered."""
    promoted_from: str | None = None
    read_remote: Callable[[Stack, Remote], Mapping[str, Any]] | None = None
    """Given a stack that may have no resources yet, it reads the outputs of another one, or raises RpctlError."""
    on_read: Callable[[list[Path], list[str]], None] = lambda files, includes: None
    """It is told the files that were read or looked for and the globs of `include`, also if the load fails."""


def stack_file(path: Path) -> Path:
    return path / DEFAULT_FILE if os.path.isdir(path) else path


def read(path: Path, sources: Sources | None = None) -> tuple[Sources, Table]:
    if not os.path.exists(path):
        remedy = f"Run {advice.quoted('init')} to start one, or point to yours with -f."
        raise StackError([Problem("there is no such stack file", remedy, file=display(path))])
    sources = sources or Sources(display(path))
    return sources, sources.read(path)


def load(inputs: Inputs) -> Stack:
    sources = Sources(display(inputs.path))
    loader = _Loader(inputs, sources, {})
    try:
        with _collector_paused():
            return loader.load(read(inputs.path, sources)[1], None)
    finally:
        files = [inputs.path, *sources.looked_for, *loader.modules.paths, *loader.secrets.files]
        inputs.on_read(files, sources.includes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A load makes many objects and keeps them, so looking for cycles among them is a large and useless cost."""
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
    """The stack as it was, with today's secrets."""
    inputs = evolve(inputs, recalled=snapshot.recalled)
    return _Loader(inputs, Sources(label), snapshot.modules, snapshot.remotes).load(snapshot.document, snapshot.vars)


class _Loader:
    """One reading of one document."""

    def __init__(
        self,
        inputs: Inputs,
        sources: Sources,
        kept: Mapping[str, KeptModule],
        kept_outputs: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        is_first_release: bool = False,
    ) -> None:
        self.inputs = inputs
        self.sources = sources
        self.is_first_release = is_first_release
        self.stage = inputs.stage or DEFAULT_STAGE
        self.suggester = Suggester()
        self.budget = SizeBudget()
        self.secrets = Secrets(inputs.path.parent, inputs.environ, self.budget)
        self.modules = ModuleFiles(inputs.path.parent, kept)
        self.kept_outputs = kept_outputs or {}
        self.credentials = CredentialSearch()
        self.unknowable: list[str] = []
        """The remembered variables, if the state was not read. Whether one is missing is then not known."""
        self.fatal = Report(sources, self._requires)
        """What no command can go on with."""
        self.report = Report(sources, self._requires)

    def _requires(self, place: str, missing: Missing) -> bool:
        return missing.variable not in (*self.unknowable, NOT_READ) and self.inputs.needs.requires(place, missing)

    def load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack:
        self.sources.overlay = None
        last: list[Problem] = []
        try:
            stack = self._load(document, saved_vars)
        except (TooLargeError, TooManyProblemsError) as error:
            stack, last = None, [self.sources.problem((), error.message, error.remedy)]
        if not stack or self.fatal.problems or (stack.problems and self.inputs.needs.resources):
            problems = self.fatal.problems + (stack.problems if stack else self.report.problems) + last
            raise StackError(
                redacted(
                    problems, Redactor([*self.secrets.values.values(), *self.credentials.secrets], names=[self.stage])
                )
            )
        return stack

    def _load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack | None:
        self.credentials.in_document(document, self.sources)
        sections = Sections(document, self.fatal, self.suggester)
        self.sources.overlay = self.inputs.overlay or sections.choose(self.stage)
        base, overlay = sections.base, sections.overlays.get(self.sources.overlay or "", {})
        declared = with_stage_vars(base.get("vars", {}), overlay.get("vars", {}))
        environ = Environment.of(self.inputs.environ)
        now, then = from_environment(declared, environ), from_environment(declared, environ | environ.first_release)
        outside = saved_vars if saved_vars is not None else then if self.is_first_release else now
        given = {name: text for name, text in {**outside, **self._given(sections)}.items() if name in declared}
        self.credentials.in_variables(given)
        globals = Globals(self.stage, self.suggester, self.budget, self.is_first_release)
        globals.differs_from_first_release = saved_vars is None and now != then
        values = variables(declared, given, self.fatal, self.sources)
        table = base.get("stack", {}) | overlay.get("stack", {})
        declarations = VarDeclarations(declared, overlay.get("vars", {}), given, globals, self.sources)
        recalled = self.inputs.recalled or {}
        if self.inputs.recalled is None and "remember" in table and self.sources.overlay:
            recalled = self._recall(table, values, given, declarations)
        recalled = {name: each for name, each in recalled.items() if name in declared and name not in given}
        scope = Scope(globals, self.sources, with_recalled(values, recalled))
        settings = self._settings(table, scope, sections)
        # In the wrong stage, or with variables that were not read, most of what follows would be false alarms.
        if not (self._has_its_stage(settings, sections) and self.sources.overlay) or "vars" in sections.misspelt:
            return None
        remember = [name for name in settings.get("remember") or () if name in declared]
        stack = Stack(
            name=globals.stack_name,
            stage=self.stage,
            path=self.inputs.path,
            snapshot=Snapshot(base | {"stage": {self.stage: overlay}}, given, self.modules.used, recalled),
            files=self.sources.paths,
            stages=list(sections.overlays),
            requires_stage=bool(settings.get("require_stage")),
            state=settings.get("state"),
            max_hourly_cost=settings.get("max_hourly_cost"),
            vars=plain(declared) | {name: each.value for name, each in recalled.items()} | given,
            variables=declarations.described(globals.stack_name, remember, scope.vars, recalled),
            promoted_from=self.inputs.promoted_from,
            remember=remember,
            state_places=_state_places(sections),
        )
        try:
            self._declare_remotes(stack, merged(base.get("remote", {}), overlay.get("remote", {})), scope)
            self._declare(stack, sections, overlay, scope)
            self._check_unused(scope, base.get("vars", {}))
            if settings.get("remember"):
                self._check_remembered(stack, settings["remember"], sections, scope)
            self._refuse_credentials(stack)
        except TooManyProblemsError as error:
            stack.problems = [self.sources.problem((), error.message, error.remedy)]
        stack.files, stack.credentials = stack.files + self.modules.paths, self.credentials.secrets
        finish(stack, self.secrets, self.report)
        if globals.differs_from_first_release and not self.is_first_release:
            inputs = evolve(self.inputs, recall=lambda stack, needs: None if self.unknowable else recalled)
            second = _Loader(inputs, self.sources, self.modules.used, stack.snapshot.remotes, is_first_release=True)
            with suppress(TooLargeError, TooManyProblemsError):
                if (earlier := second._load(document, saved_vars)) and not second.fatal.problems:
                    return reconciled(stack, earlier)
        return stack

    def _recall(
        self, table: Table, values: Table, given: dict[str, str], declarations: VarDeclarations
    ) -> dict[str, Recalled]:
        from runpod_iac._stack.expand.remember import early_settings

        inputs, scope = (
            self.inputs,
            Scope(Globals(self.stage, self.suggester, self.budget, False), self.sources, values),
        )
        early = early_settings(table, scope, self.secrets, self.report)
        if not (early and inputs.recall) or (early["require_stage"] and not inputs.stage and inputs.needs.stage):
            return {}
        names = [name for name in early["remember"] or () if name in values]
        stack = Stack(early["name"], self.stage, inputs.path, Snapshot({}, given), [], [], remember=names)
        stack = evolve(stack, state=early["state"], variables=declarations.described(stack.name, names, values, {}))
        if (recalled := inputs.recall(stack, inputs.needs)) is None:
            self.unknowable = names
        return {name: each for name, each in (recalled or {}).items() if name in names}

    def _declare_remotes(self, stack: Stack, tables: Table, scope: Scope) -> None:
        read = self.inputs.read_remote if self.inputs.needs.reads_remotes else None
        remotes = Remotes(scope, self.kept_outputs, partial(read, stack) if read else None)
        stack.remotes = remotes.declare(tables, self.secrets, self.report)
        stack.snapshot = evolve(stack.snapshot, remotes=remotes.used)
        scope.globals.remotes = remotes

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
            # Such a command must keep working, and the history records its variables if it fails or restarts something.
            stack.vars = {name: MASK if search.first_in(value) else value for name, value in stack.vars.items()}

    def _check_remembered(self, stack: Stack, names: list[str], sections: Sections, scope: Scope) -> None:
        from runpod_iac._stack.expand import remember as remembering

        remembering.check_names(names, sections.all_vars, scope, self.report)
        remembering.refuse_secrets(stack, self.secrets, self.inputs.environ, self.report)
        stack.vars = {**stack.vars, **remembering.resolved_defaults(stack, scope, self.report)}

    def _given(self, sections: Sections) -> Mapping[str, str]:
        """A variable that only another stage has is no mistake: CI passes the same flags to every stage."""
        known = sections.all_vars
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
            scope.globals.stack_name = "" if key == "name" else settings.get("name") or _UNNAMED
            if key not in SETTINGS:
                message, remedy, meant = unknown_field(key, tuple(SETTINGS))
                self.fatal.add_at(("stack", key), message, remedy)
                is_name_reported |= meant == "name"
                continue
            try:
                settings[key] = parse_setting(SETTINGS[key], scope.expand(table[key]), self.secrets)
            except BadValueError as error:
                place = self.sources.problem(("stack", key), f"`stack.{key}`: ", "")
                if isinstance(error, UnsetError) and self._locates_state(key):
                    error = BadValueError(error.message, error.remedy)
                self.fatal.refuse(error, place)
                is_name_reported |= key == "name"
        if not settings.get("name") and not is_name_reported:
            self.fatal.add_at(("stack", "name"), "the stack has no name", 'Add [stack] with name = "my-app".')
        scope.globals.stack_name = settings.get("name") or _UNNAMED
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

    def _declare(self, stack: Stack, sections: Sections, overlay: Table, scope: Scope) -> None:
        stack.policy = self._policy(sections.base.get("policy", {}) | overlay.get("policy", {}), scope)
        loading = Loading(FieldReader(self.secrets, self.report, self.inputs.disguise), self.report, self.modules)
        loading.declared.unsure |= sections.misspelt
        main = Module(loading, scope, sections.base, overlay, (os.path.realpath(self.inputs.path),))
        graph = main.declare()
        declared = loading.declared
        stack.disabled, stack.protected, stack.moves = declared.disabled, declared.protected, declared.moves
        for address, resource in graph.connect().items():
            (stack.tasks if isinstance(resource.kind, Transient) else stack.resources)[address] = resource
        for name, raw in main.outputs.items():
            try:
                if (value := graph.checked(_output(raw, scope, self.secrets))) is not Absent.OMITTED:
                    stack.outputs[name] = value
            except BadValueError as error:
                self.report.refuse(error, self.sources.problem(("output", name), "", "", f"output.{name}"))

    def _policy(self, table: Table, scope: Scope) -> Table:
        rules = {}
        for key, raw in table.items():
            try:
                if key in POLICY:
                    rules[key] = parse_setting(POLICY[key], scope.expand(raw), self.secrets, is_shown=True)
                else:
                    remedy = self.suggester.suggest(key, POLICY, f"The rules are {', '.join(POLICY)}.")
                    self.report.add_at(("policy", key), f"unknown rule `{key}`", remedy)
            except BadValueError as error:
                self.report.refuse(error, self.sources.problem(("policy", key), f"`policy.{key}`: ", ""))
        return {key: rule for key, rule in rules.items() if rule}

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


def finish(stack: Stack, secrets: Secrets, report: Report) -> None:
    """Give a stack the secrets that were read for it, and its problems and warnings with those secrets masked."""
    stack.secrets = stack.secrets | secrets.values
    stack.first_release_secrets = stack.first_release_secrets | secrets.read_differently
    stack.files = stack.files + secrets.files
    for address, resource in (stack.resources | stack.tasks).items() if report.addresses else ():
        resource.has_problems |= address in report.addresses
    uses_s3 = (secrets.environ.get("RPCTL_STATE") or stack.state or "").startswith("s3:")
    for warning in secrets.environ.warnings_for(secrets.names, uses_s3=uses_s3):
        report.warn(warning)
    redact = stack.redact
    stack.problems = redacted(report.problems + stack.problems, redact)
    stack.warnings = redacted(report.warnings, redact)


def _state_places(sections: Sections) -> list[str]:
    places = (table.get("stack", {}).get("state") for table in [sections.base, *sections.overlays.values()])
    return sorted({place for place in places if isinstance(place, str) and "${" not in place})


def _output(raw: Any, scope: Scope, secrets: Secrets) -> Any:
    holds_secret = BadValueError("an output cannot hold a secret", "Outputs are kept in the state. Remove it.")
    try:
        value = secrets.fill(scope.expand(raw)).value
    except UnsetError as error:
        raise holds_secret if error.is_secret else error from None
    if any(isinstance(part, SecretText) for part in parts_in(value)):
        raise holds_secret
    return value
