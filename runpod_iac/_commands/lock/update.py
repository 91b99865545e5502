"""Brings the lock file up to date, with no API key. Only a private index or model needs a secret."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from runpod_iac._code.lock import Lock, lock_path
from runpod_iac._code.requirements import name_of, version_of
from runpod_iac._code.spec import CodeError
from runpod_iac._deploy.code.attach import as_problem, bundler_for, specs_of
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.weights.attach import with_weights
from runpod_iac._deploy.weights.locking import Pinner
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds.field_types.weights import MAIN
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._stack.loader import Needs, load
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.sections import sample_stage
from runpod_iac._stack.report import merge_duplicates
from runpod_iac._structs import evolve
from runpod_iac._wording import in_units


class VersionChange(NamedTuple):
    """A package, a model or the default image, whose version in the lock file changed. An empty one means none."""

    name: str
    before: str
    after: str
    is_model: bool = False


class LockResult(NamedTuple):
    """What the command did."""

    path: Path
    has_anything: bool
    was_written: bool
    changes: list[VersionChange]
    notes: list[str]


def lock(session: Session, *, upgrade: bool) -> LockResult:
    """If no stage is named, every declared stage is locked, so that CI finds the pins of each."""
    path, problems, has_anything = lock_path(session.path), [], False
    before, pinner = _read(path), Pinner(session, upgrade=upgrade)
    for stack in _stacks(session):
        has_anything |= bool(specs_of(stack) or with_weights((stack.resources | stack.tasks).values()))
        problems += [*_lock_stage(session, stack, upgrade), *_lock_weights(pinner, stack)]
    if problems:
        raise StackError(merge_duplicates(problems))
    after = _read(path)
    changes = [
        VersionChange(name, old.get(name, ""), new.get(name, ""), is_model)
        for is_model, old, new in (
            (False, _versions(before), _versions(after)),
            (True, _commits(before), _commits(after)),
        )
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    notes = sorted({*pinner.notes, *(note for entry in after.entries for note in entry.notes)})
    return LockResult(path, has_anything or before != after, before != after, changes, notes)


def _stacks(session: Session) -> list[Stack]:
    inputs = evolve(session.inputs(Needs(secrets=False, vars=False, stage=False)), disguise=None)
    first = load(inputs)
    if inputs.stage:
        return [first]
    staged = [load(evolve(inputs, stage=sample_stage(name), overlay=name)) for name in first.stages]
    return staged if first.requires_stage and staged else [first, *staged]


def _lock_stage(session: Session, stack: Stack, upgrade: bool) -> list[Problem]:
    bundler, specs, problems = bundler_for(session, stack, upgrade=upgrade), specs_of(stack), []
    resources = stack.resources | stack.tasks
    for address, spec in specs.items():
        try:
            if unsure := sorted(resources[address].unresolved_paths & {"requirements", "python"}):
                raise CodeError(unsure[0], f"`{unsure[0]}` needs a variable that is not set", "Give it with --var.")
            if "image" in resources[address].unresolved_paths:
                spec = evolve(spec, image=spec.image or "unknown")
            bundler.pins(spec)
        except CodeError as error:
            problems.append(as_problem(resources[address], error))
    if specs and not problems:
        try:
            bundler.forget_others(specs)
        except CodeError as error:
            problems.append(Problem(error.message, error.remedy, file=error.file))
    return problems


def _lock_weights(pinner: Pinner, stack: Stack) -> list[Problem]:
    declared = (stack.resources | stack.tasks).values()
    if unsure := [each for each in declared if WEIGHTS.path in each.unresolved_paths]:
        message = "`weights` needs a variable that is not set"
        return [each.problem(WEIGHTS.path, message, "Give it with --var.") for each in unsure]
    try:
        if resources := with_weights(declared):
            pinner.pin(stack, resources, {})
        pinner.forget_others(stack, [each.address for each in resources])
    except StackError as error:
        return list(error.problems)
    return []


def _commits(lock: Lock) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for each in lock.weights:
        name = each.repo + (f"@{each.revision}" if each.revision != MAIN else "")
        found.setdefault(name, set()).add(f"{each.commit[:12]} ({in_units(each.size)})")
    return {name: ", ".join(sorted(commits)) for name, commits in found.items()}


def _read(path: Path) -> Lock:
    try:
        return Lock.read(path)
    except CodeError:
        return Lock(path)  # Locking reports it, unless an upgrade replaces the file.


def _versions(lock: Lock) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for entry in lock.entries:
        for pin in entry.install + entry.from_image:
            found.setdefault(name_of(pin), set()).add(version_of(pin) or _commit_of(pin) or "(a URL)")
        if entry.image:
            found.setdefault("(image)", set()).add(entry.image)
    return {name: ", ".join(sorted(versions)) for name, versions in found.items()}


def _commit_of(pin: str) -> str:
    match = re.search(r" @ git\+\S*@([0-9a-f]{12})", pin)
    return match[1] if match else ""
