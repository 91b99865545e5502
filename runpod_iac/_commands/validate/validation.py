"""Checks a stack offline, in every stage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from runpod_iac._deploy.code.attach import check_offline
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem, StackError
from runpod_iac._files import display_path
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._stack import limits
from runpod_iac._stack.loader import Inputs, Needs, load_document, read
from runpod_iac._stack.model import Resource, Stack, samples
from runpod_iac._stack.read.sections import sample_stage
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import merge_duplicates
from runpod_iac._stack.schema import unusual_spellings
from runpod_iac._structs import evolve

_MAX_MODULES_FOR_SCHEMA = 100
_MAX_RESOURCES_FOR_SCHEMA = 2000
"""A larger stack is generated and not edited by hand, and the schema check would take most of the time."""


def validate_stack(session: Session) -> tuple[Stack, list[Problem]]:
    """Return the stack and its warnings. If no stage is named, every declared stage is checked too."""
    inputs = evolve(session.inputs(Needs(secrets=False, stage=False, is_offline=True)), disguise=None)
    sources, document = read(inputs.path)
    runs = [inputs] if inputs.stage else _every_stage(inputs, document)
    stacks: list[Stack] = []
    problems: dict[Problem, list[str | None]] = defaultdict(list)
    warnings: dict[Problem, list[str | None]] = defaultdict(list)
    for run in runs:
        try:
            stacks.append(load_document(run, sources, document))
        except StackError as error:
            for problem in error.problems:
                problems[problem].append(run.overlay)
        else:
            code_problems, code_warnings = check_offline(session, stacks[-1])
            for problem in code_problems:
                problems[problem].append(run.overlay)
            for warning in dict.fromkeys([*stacks[-1].warnings, *_write_warnings(stacks[-1]), *code_warnings]):
                warnings[warning].append(run.overlay)
    if problems:
        raise StackError(_with_stages(problems, len(runs)))
    sources.overlay = None
    spellings = unusual_spellings(sources, document) if len(stacks[0].resources) <= _MAX_RESOURCES_FOR_SCHEMA else ()
    found = [*_with_stages(warnings, len(runs)), *spellings, *_spellings_in_modules(stacks)]
    return stacks[0], sorted(found, key=lambda warning: (warning.file, warning.line))


def _spellings_in_modules(stacks: list[Stack]) -> Iterator[Problem]:
    paths = {stack.path.parent / kept.name for stack in stacks for kept in stack.snapshot.modules.values()}
    for path in sorted(paths)[:_MAX_MODULES_FOR_SCHEMA]:
        sources = Sources(display_path(path))
        yield from unusual_spellings(sources, sources.read_alone(path), of_module=True)


def _write_warnings(stack: Stack) -> Iterable[Problem]:
    """Return the problems that a write would have. Only a plan knows what it writes, so here they are warnings."""
    found = []
    for resource in [*stack.resources.values(), *stack.tasks.values()]:
        for finding in _write_findings(resource):
            problem = resource.report(finding)
            if not finding.is_warning:
                problem = problem._replace(remedy=f"{problem.remedy} A plan that needs this value will stop.".lstrip())
            found.append(problem)
    return merge_duplicates(found)[: limits.PROBLEMS]


def _write_findings(resource: Resource) -> Iterator[Finding]:
    yield from resource.write_findings
    kind, unsure = resource.kind, resource.unresolved_paths
    if resource.existing or "existing" in unsure or any(s.selects_rules and s.path in unsure for s in kind.fields):
        return
    for finding in kind.refuse_writing(kind.interpret(samples(resource.values)) | samples(resource.options)):
        if unsure.isdisjoint({finding.path, *finding.involves}):
            yield finding


def _every_stage(inputs: Inputs, document: dict[str, Any]) -> list[Inputs]:
    settings, stages = document.get("stack"), document.get("stage")
    names = list(stages) if isinstance(stages, dict) and len(stages) <= limits.STAGES else []
    # A stage gets its --var values only when a command names it, so they are not required here.
    needs = evolve(inputs.needs, vars=False)
    staged = [evolve(inputs, stage=sample_stage(name), overlay=name, needs=needs) for name in names if name]
    requires_stage = isinstance(settings, dict) and str(settings.get("require_stage")).lower() == "true"
    return staged if requires_stage and staged else [inputs, *staged]


def _with_stages(found: dict[Problem, list[str | None]], runs: int) -> Iterator[Problem]:
    """Add the stages to each problem, unless it shows in all of them or without a stage."""
    for problem, stages in found.items():
        if None in stages or len(stages) == runs > 1:
            yield problem
        else:
            yield problem._replace(message=f"{problem.message} (stage {', '.join(map(str, stages))})")
