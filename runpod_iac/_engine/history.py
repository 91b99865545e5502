"""Revisions: the desired config of each apply that changed something, and going back to one."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from runpod_iac._engine.session import Session
from runpod_iac._errors import Problem, RpctlError, StackError, StateError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Transient
from runpod_iac._plan.model import Plan
from runpod_iac._plan.selection import closure
from runpod_iac._stack import snapshot
from runpod_iac._stack.loader import NAMES_ONLY, Needs, load_snapshot
from runpod_iac._stack.model import Resource, Snapshot, Stack
from runpod_iac._stack.overlay import with_stage
from runpod_iac._state.document import Record, Revision, State, decode, encode
from runpod_iac._state.hashes import Hasher, plain_hash
from runpod_iac._state.holder import user_name
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.store import Store

FORMAT_VERSION = 1
KEPT = 50
_IMPORT = "-import"
_DECIDES_THE_RELEASE = ("image", "command", "entrypoint")


@frozen
class Config:
    """A stack as it was loaded."""

    stack: dict[str, Any]
    secrets: dict[str, str]
    """The fingerprint of each secret, by its source."""
    imported: list[str] = field(factory=list)
    """The addresses that an import took over."""

    @classmethod
    def of(cls, stack: Stack, hasher: Hasher) -> Config:
        return cls(snapshot.to_json(stack.snapshot), _fingerprints(stack, hasher))

    def as_snapshot(self, what: str) -> Snapshot:
        try:
            return snapshot.from_json(self.stack)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError):
            raise StateError(f"{what} is damaged: it holds no stack.", "Plan from the stack file instead.") from None

    def moved_secrets(self, stack: Stack, hasher: Hasher) -> list[str]:
        now = _fingerprints(stack, hasher)
        return sorted(
            source for source in now.keys() | self.secrets.keys() if now.get(source) != self.secrets.get(source)
        )


def _fingerprints(stack: Stack, hasher: Hasher) -> dict[str, str]:
    used = {source for r in stack.resources.values() for sources in r.secret_paths.values() for source in sources}
    return {source: hasher.fingerprint(text) for source, text in stack.secrets.items() if source in used}


def add_revision(plan: Plan, store: Store, environ: Mapping[str, str], label: str, state: State) -> None:
    state.past_history = plan.options.destroy
    if plan.options.destroy:
        return
    config = Config.of(plan.stack, plan.hasher)
    name = f"{plain_hash(config.stack)}-{plain_hash(config.secrets)[:8]}"
    if not plan.changes and state.history and state.history[-1].config == name:
        return
    store.write_revision(name, encode(config, FORMAT_VERSION))
    summary = plan.summary(done=True) if plan.changes else "finished an interrupted apply"
    is_partial = plan.options.targets or plan.options.excludes
    summary = (f"{label}: " if label else "") + summary + (" (part of the stack)" if is_partial else "")
    held = {address for revision in state.history for address in revision.adopted}
    adopted = [
        at for at in plan.targets if at not in held and at in state.resources and not state.resources[at].created
    ]
    revision = evolve(_next_revision(plan.stack, state, environ, summary, name), moves=plan.moves, adopted=adopted)
    state.history = [*state.history, revision][-KEPT:]


def add_import(
    stack: Stack, addresses: list[str], store: Store, environ: Mapping[str, str], hasher: Hasher, state: State
) -> None:
    """So that the first apply after it can be rolled back, and no rollback deletes what it took over."""
    config = evolve(Config.of(stack, hasher), imported=sorted(addresses))
    name = f"{plain_hash(config.stack)}-{plain_hash([config.secrets, config.imported])[:8]}{_IMPORT}"
    store.write_revision(name, encode(config, FORMAT_VERSION))
    revision = _next_revision(stack, state, environ, f"{len(addresses)} imported", name)
    for last in state.history[-1:]:
        # It deployed nothing, so the variables in force are still those of the last apply.
        revision = evolve(revision, vars=last.vars, given_vars=last.given_vars)
    state.history = [*state.history, revision][-KEPT:]


def _next_revision(stack: Stack, state: State, environ: Mapping[str, str], summary: str, config: str) -> Revision:
    return Revision(
        number=state.history[-1].number + 1 if state.history else 1,
        time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        who=environ.get("GITHUB_ACTOR") or environ.get("GITLAB_USER_LOGIN") or user_name(),
        summary=summary,
        config=config,
        commit=_git_commit(stack.path.parent) or environ.get("GITHUB_SHA"),
        vars=dict(stack.vars),
        given_vars=sorted(stack.snapshot.vars),
    )


def _is_import(revision: Revision) -> bool:
    return revision.config.endswith(_IMPORT)


def prune(ledger: Ledger, earlier: list[Revision]) -> None:
    with suppress(StateError):
        for name in {revision.config for revision in earlier} - {revision.config for revision in ledger.state.history}:
            ledger.store.delete_revision(name)


def _git_commit(folder: Path) -> str | None:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def choose(state: State, number: int | None) -> Revision:
    """By default the latest whose config differs from the last apply's: mending drift is nothing to go back from."""
    history = state.history
    was_killed = any(
        i.action in ("create", "update") and not isinstance(kind_of(i.address), Transient) for i in state.pending
    )
    if number is None and (state.past_history or was_killed):
        # What is to be gone back from never became a revision.
        found = history
    elif number is None:
        found = [
            revision
            for current in [revision for revision in history if not _is_import(revision)][-1:]
            for revision in history[: history.index(current)]
            if _deployed_at(history, revision).config != current.config
        ]
    else:
        found = [revision for revision in history if revision.number == number]
    if not found:
        which = "earlier revision to go back to" if number is None else f"revision {number}"
        raise RpctlError(f"There is no {which}.", f"`rpctl history` lists the revisions; the last {KEPT} are kept.")
    return found[-1]


def _deployed_at(history: list[Revision], revision: Revision) -> Revision:
    """An import saw the file with whatever edits it had then, so the apply before it says what was deployed."""
    applies = [each for each in history if each.number <= revision.number and not _is_import(each)]
    return applies[-1] if applies else revision


def stack_at(session: Session, ledger: Ledger, revision: Revision, today: Stack) -> Stack:
    """The stack of a revision, with today's secrets."""
    inputs = evolve(session.inputs(Needs()), vars={})
    deployed, label = _deployed_at(ledger.state.history, revision), f"revision {revision.number}"
    what, config = _read(ledger, deployed)
    then, since = config.as_snapshot(what), dict[str, int]()
    for later in ledger.state.history:
        if later.number > deployed.number and (later.adopted or _is_import(later)):
            what, imported = _read(ledger, later)
            taken_over = [*imported.imported, *later.adopted]
            kept = [at for at in taken_over if _now_at(ledger, at, later.number) in ledger.state.resources]
            source = load_snapshot(evolve(inputs, needs=NAMES_ONLY), imported.as_snapshot(what), label)
            then, added = _with_tables(then, source, kept)
            since |= dict.fromkeys(added, later.number)
            config = evolve(config, secrets=imported.secrets | config.secrets)
    stack = evolve(load_snapshot(inputs, then, label), is_revision=True)
    # An import does without secrets, so it may not know what one was.
    moved = [
        source
        for source in config.moved_secrets(stack, Hasher(ledger.state.salt))
        if not (since or config.imported) or (source in config.secrets and source in stack.secrets)
    ]
    problems = [
        Problem(
            f"its `{path}` is built from ${{{source}}}, which has another value than in revision {revision.number}",
            "Set it to the value that it had. Use --var for an image tag: variables are remembered.",
            resource.address,
        )
        for resource in stack.resources.values()
        for path in _DECIDES_THE_RELEASE
        for source in resource.secret_paths.get(path, set()).intersection(moved)
    ]
    if problems:
        raise StackError(problems)
    if moved:
        sources = ", ".join(f"${{{source}}}" for source in moved)
        stack.warnings.append(Problem(f"Not as in revision {revision.number}, and used with today's value: {sources}"))
    for address, resource in stack.resources.items():
        # Going back across a `renamed_from` moves the object back, rather than delete it and make it again.
        if (now_at := _now_at(ledger, address, since.get(address, deployed.number))) not in stack.resources:
            resource.former_addresses.append(now_at)
        if current := today.resources.get(now_at):
            # It says how to replace, not what to deploy, and the way back is as tight as the way there.
            resource.delete_first |= current.delete_first
        if record := ledger.state.resources.get(now_at):
            stack.warnings += _keep_what_has_grown(resource, record, Hasher(ledger.state.salt))
    if session.settings.vars:
        stack.warnings.append(Problem(f"--var was passed over: the variables are those of {label}."))
    return stack


def _keep_what_has_grown(resource: Resource, record: Record, hasher: Hasher) -> list[Problem]:
    """A disk that cannot shrink must not stand in the way of the rest."""
    grown = [
        spec.path
        for spec in resource.kind.sent_fields
        if spec.grows_only and isinstance(size := resource.values.get(spec.path), int) and spec.path in record.fields
        if hasher.applied_has_moved(spec, size, record.fields[spec.path])
    ]
    resource.ignore += tuple(grown)
    return [Problem(f"`{path}` cannot shrink, so it stays as it is.", address=resource.address) for path in grown]


def _read(ledger: Ledger, revision: Revision) -> tuple[str, Config]:
    what, remedy = f"Revision {revision.number}", "Choose another, or check out its commit and apply that."
    if (data := ledger.store.read_revision(revision.config)) is None:
        raise StateError(f"{what} is missing from beside {ledger.store.location}.", remedy)
    return what, decode(data, Config, FORMAT_VERSION, what, remedy)


def _now_at(ledger: Ledger, address: str, number: int) -> str:
    """Where what had this address in that revision has moved since."""
    for later in ledger.state.history:
        address = later.moves.get(address, address) if later.number > number else address
    return address


def _with_tables(then: Snapshot, source: Stack, addresses: list[str]) -> tuple[Snapshot, list[str]]:
    """A snapshot with the tables that it lacks for these resources of another stack, and their addresses."""
    document, theirs = (with_stage(s.document, s.document["stage"][source.stage]) for s in (then, source.snapshot))
    needed = closure(addresses, {address: resource.needs for address, resource in source.resources.items()})
    tables = {(str(kind), str(key)) for at in needed for *_, kind, key in source.resources[at].tables}
    lacking = {(kind, key) for kind, key in tables if key not in document.get(kind, {})}
    # They go in as the stage's own where the stage named them, and so keep their names.
    base, overlay = dict(then.document), dict(then.document["stage"][source.stage])
    for into, origin in ((base, source.snapshot.document), (overlay, source.snapshot.document["stage"][source.stage])):
        for kind, key in lacking:
            if key in origin.get(kind, {}):
                into[kind] = into.get(kind, {}) | {key: origin[kind][key]}
    new_vars = {name: value for name, value in theirs.get("vars", {}).items() if name not in document.get("vars", {})}
    base |= {"vars": base.get("vars", {}) | new_vars, "stage": {source.stage: overlay}}
    given = {name: text for name, text in source.snapshot.vars.items() if name in new_vars} | then.vars
    return Snapshot(base, given), [at for at in needed if tuple(at.partition("[")[0].split(".")) in lacking]
