"""Loading a stack: every problem is found and reported together."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from runpod_iac._errors import Problem, StackError, did_you_mean
from runpod_iac.kinds import KINDS
from runpod_iac.kinds.values import BadValueError
from runpod_iac.stack.common import SETTINGS
from runpod_iac.stack.files import display
from runpod_iac.stack.graph import Graph
from runpod_iac.stack.model import DEFAULT_STAGE, Hidden, Snapshot, Stack, parts_in, redacted, render
from runpod_iac.stack.overlay import Table, matching_stage, with_stage
from runpod_iac.stack.references import Absent, Scope, TooLargeError, UnsetError
from runpod_iac.stack.resources import Declarations
from runpod_iac.stack.snapshot import plain
from runpod_iac.stack.sources import KeyPath, Sources
from runpod_iac.stack.spelling import section_remedy, unknown_field
from runpod_iac.stack.tables import Disguise, TableReader
from runpod_iac.stack.variables import from_environment, variables

DEFAULT_FILE = "stack.toml"
_STAGE = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"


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


def stack_file(path: Path) -> Path:
    return path / DEFAULT_FILE if path.is_dir() else path


def load(inputs: Inputs) -> Stack:
    if not inputs.path.exists():
        remedy = "Run `rpctl init` to start one, or point to yours with -f."
        raise StackError([Problem("there is no such stack file", remedy, file=display(inputs.path))])
    sources = Sources(display(inputs.path))
    return _Loader(inputs, sources).load(sources.read(inputs.path), None)


def load_snapshot(inputs: Inputs, snapshot: Snapshot, label: str) -> Stack:
    """The stack as it was, with today's secrets."""
    return _Loader(inputs, Sources(label)).load(snapshot.document, snapshot.vars)


class _Loader:
    def __init__(self, inputs: Inputs, sources: Sources) -> None:
        self.inputs = inputs
        self.sources = sources
        self.stage = inputs.stage or DEFAULT_STAGE
        self.overlay_name = self.stage
        self.problems: list[Problem] = []

    def load(self, document: Table, saved_vars: Mapping[str, str] | None) -> Stack:
        base = self._sections(document, (), ["stack", "vars", "output", "stage", *KINDS])
        stages = base.pop("stage", {})
        overlays = {name: self._overlay(name, table) for name, table in stages.items()}
        overlay = self._choose(overlays)
        merged = with_stage(base, overlay)
        declared = merged.get("vars", {})
        outside = from_environment(declared, self.inputs.environ) if saved_vars is None else saved_vars
        given = {**outside, **self.inputs.vars}
        scope = Scope(
            self.stage, self.inputs.path.parent, variables(declared, given, self.problems), self.inputs.environ
        )
        settings = self._settings(merged.get("stack", {}), scope, list(stages))
        scope.stack_name = settings.get("name") or "stack"
        stack = Stack(
            name=scope.stack_name,
            stage=self.stage,
            path=self.inputs.path,
            snapshot=Snapshot(base | {"stage": {self.stage: overlay}}, given),
            files=self.sources.paths,
            stages=list(stages),
            requires_stage=bool(settings.get("require_stage")),
            state=settings.get("state"),
            max_hourly_cost=settings.get("max_hourly_cost"),
            vars=plain(declared) | given,
            secrets=scope.secrets,
        )
        try:
            self._declare(stack, merged, overlay, scope)
        except TooLargeError as error:
            self._report((), error.message, "Split it into several stacks.")
        stack.files += scope.files
        if self.problems or (stack.problems and self.inputs.needs.resources):
            raise StackError(redacted(self.problems + stack.problems, stack.redact))
        return stack

    def _report(self, path: KeyPath, message: str, remedy: str) -> None:
        self.problems.append(self.sources.problem(path, message, remedy))

    def _sections(self, document: Table, at: KeyPath, known: list[str]) -> Table:
        for name, section in document.items():
            if name not in known:
                is_setting = name in SETTINGS and not isinstance(section, dict)
                remedy = "Put it under [stack]." if is_setting else section_remedy(name, known)
                self._report((*at, name), f"unknown {'table' if isinstance(section, dict) else 'key'} `{name}`", remedy)
            elif not isinstance(section, dict):
                header = f"{name}.KEY" if name in (*KINDS, "stage") else name
                self._report((*at, name), f"`{name}` is not a table", f"Write [{header}], with single brackets.")
        return {name: section for name, section in document.items() if name in known and isinstance(section, dict)}

    def _overlay(self, name: str, table: Any) -> Table:
        if not isinstance(table, dict):
            self._report(("stage", name), f"the stage `{name}` is not a table", "Write [stage.NAME].")
            return {}
        overlay = self._sections(table, ("stage", name), ["stack", "vars", "output", *KINDS])
        for key in overlay.get("stack", {}).keys() & {"name", "include"}:
            self._report(("stage", name, "stack", key), f"a stage cannot set `stack.{key}`", "Move it to [stack].")
        return overlay

    def _choose(self, overlays: dict[str, Table]) -> Table:
        if not re.fullmatch(_STAGE, self.stage):
            self._report((), f'"{self.stage}" is not a stage name', "Use up to 63 letters, digits, `_` and `-`.")
        elif self.stage in overlays or (self.stage != DEFAULT_STAGE and matching_stage(self.stage, overlays)):
            self.overlay_name = matching_stage(self.stage, overlays) or self.stage
            return overlays[self.overlay_name]
        elif self.stage != DEFAULT_STAGE and not self.stage.startswith("dev-"):
            known = f"The stages are {', '.join([DEFAULT_STAGE, *overlays])}; add [stage.{self.stage}] for another."
            self._report(
                ("stage",), f"the stage `{self.stage}` is not declared", did_you_mean(self.stage, overlays, known)
            )
        return {}

    def _settings(self, table: Table, scope: Scope, stages: list[str]) -> Table:
        settings = {}
        for key, raw in table.items():
            try:
                if key not in SETTINGS:
                    self._report(("stack", key), *unknown_field(key, SETTINGS))
                elif (expanded := scope.expand(raw)) is not Absent.OMITTED:
                    parts = list(parts_in(expanded))
                    if parts and (key == "name" or not all(isinstance(part, Hidden) for part in parts)):
                        raise BadValueError("it cannot be built from that", "Use plain text or a variable.")
                    settings[key] = SETTINGS[key].type.parse(render(expanded, str))
            except BadValueError as error:
                is_needed = (key == "state" and not self.inputs.needs.resources) or key == "name"
                if is_needed or not self._can_do_without("", error):
                    self._report(("stack", key), f"`stack.{key}`: {error.message}", error.remedy)
                settings[key] = "invalid" if key == "name" else None
            if key == "name":
                scope.stack_name = settings.get(key) or ""
        if not settings.get("name"):
            self._report(("stack",), "the stack has no name", 'Add [stack] with name = "my-app".')
        if settings.get("require_stage") and self.inputs.needs.stage and not self.inputs.stage:
            remedy = f"Pass --stage or set RPCTL_STAGE. The stages are {', '.join(stages) or DEFAULT_STAGE}."
            self._report(("stack", "require_stage"), "this stack requires a stage", remedy)
        return settings

    def _can_do_without(self, address: str, error: BadValueError) -> bool:
        needs = self.inputs.needs
        if not isinstance(error, UnsetError) or (address and address == needs.task):
            return False
        is_task = address.partition(".")[0] in (name for name, kind in KINDS.items() if kind.is_transient)
        return is_task or not (needs.secrets if error.is_secret else needs.vars)

    def _declare(self, stack: Stack, document: Table, overlay: Table, scope: Scope) -> None:
        reader = TableReader(scope, self._can_do_without, self.inputs.disguise)
        declared = Declarations(document, self.stage, (self.overlay_name, overlay), self.sources, scope, reader)
        declared.read()
        graph = Graph(declared)
        for address, resource in graph.connect().items():
            (stack.tasks if resource.kind.is_transient else stack.resources)[address] = resource
        problems = reader.problems + graph.problems
        for name, raw in document.get("output", {}).items():
            try:
                value = scope.expand(raw)
                if any(isinstance(part, Hidden) for part in parts_in(value)):
                    raise BadValueError("an output cannot hold a secret", "Outputs are kept in the state. Remove it.")
                for fault in graph.faults(value):
                    raise BadValueError(*fault)
                if value is not Absent.OMITTED:
                    stack.outputs[name] = value
            except BadValueError as error:
                if getattr(error, "is_secret", False) or not self._can_do_without("", error):
                    place = self.sources.locate([("stage", self.overlay_name, "output"), ("output",)], (name,))
                    problems.append(Problem(error.message, error.remedy, f"output.{name}", *place))
        stack.problems = redacted(problems, stack.redact)
        stack.warnings = redacted(list(dict.fromkeys(reader.warnings)), stack.redact)
