"""Revisions: the desired config of each apply that changed something, and going back to one."""

from __future__ import annotations

import getpass
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import frozen

from runpod_iac._errors import Problem, RpctlError, StackError, StateError
from runpod_iac.engine.session import Session
from runpod_iac.plan.model import Plan
from runpod_iac.stack import snapshot
from runpod_iac.stack.loader import Needs, load_snapshot
from runpod_iac.stack.model import Snapshot, Stack
from runpod_iac.state.document import Revision, State, decode, encode
from runpod_iac.state.hashes import Hasher, plain_hash
from runpod_iac.state.ledger import Ledger
from runpod_iac.state.store import Store

FORMAT_VERSION = 1
KEPT = 50
_DECIDES_THE_RELEASE = ("image", "command", "entrypoint")


@frozen
class Config:
    """A stack as it was loaded."""

    stack: dict[str, Any]
    secrets: dict[str, str]
    """The fingerprint of each secret, by its source."""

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
    if plan.options.destroy:
        return
    config = Config.of(plan.stack, plan.hasher)
    name = f"{plain_hash(config.stack)}-{plain_hash(config.secrets)[:8]}"
    if not plan.changes and state.history and state.history[-1].config == name:
        return
    store.write_revision(name, encode(config, FORMAT_VERSION))
    summary = plan.summary(done=True) if plan.changes else "finished an interrupted apply"
    is_partial = plan.options.targets or plan.options.excludes
    revision = Revision(
        number=state.history[-1].number + 1 if state.history else 1,
        time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        who=environ.get("GITHUB_ACTOR") or environ.get("GITLAB_USER_LOGIN") or user_name(),
        summary=(f"{label}: " if label else "") + summary + (" (part of the stack)" if is_partial else ""),
        config=name,
        commit=_git_commit(plan.stack.path.parent) or environ.get("GITHUB_SHA"),
        vars=dict(plan.stack.vars),
        moves=plan.moves,
        given_vars=sorted(plan.stack.snapshot.vars),
    )
    state.history = [*state.history, revision][-KEPT:]


def prune(ledger: Ledger, earlier: list[Revision]) -> None:
    with suppress(StateError):
        for name in {revision.config for revision in earlier} - {revision.config for revision in ledger.state.history}:
            ledger.store.delete_revision(name)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def _git_commit(folder: Path) -> str | None:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def choose(history: list[Revision], number: int | None) -> Revision:
    """By default the latest whose stack differs from the current one: mending drift is nothing to go back from."""
    if number is None:
        current = history[-1].config.partition("-")[0] if history else ""
        found = [revision for revision in history if not revision.config.startswith(current)]
    else:
        found = [revision for revision in history if revision.number == number]
    if not found:
        which = "earlier revision to go back to" if number is None else f"revision {number}"
        raise RpctlError(f"There is no {which}.", f"`rpctl history` lists the revisions; the last {KEPT} are kept.")
    return found[-1]


def stack_at(session: Session, ledger: Ledger, revision: Revision) -> Stack:
    """The stack of a revision, with today's secrets."""
    what, config = _read(ledger, revision)
    stack = load_snapshot(session.inputs(Needs()), config.as_snapshot(what), f"revision {revision.number}")
    moved = config.moved_secrets(stack, Hasher(ledger.state.salt))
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
    _undo_renames(ledger, revision, stack)
    return stack


def _read(ledger: Ledger, revision: Revision) -> tuple[str, Config]:
    what, remedy = f"Revision {revision.number}", "Choose another, or check out its commit and apply that."
    if (data := ledger.store.read_revision(revision.config)) is None:
        raise StateError(f"{what} is missing from beside {ledger.store.location}.", remedy)
    return what, decode(data, Config, FORMAT_VERSION, what, remedy)


def _undo_renames(ledger: Ledger, revision: Revision, stack: Stack) -> None:
    """Going back across a `renamed_from` moves the object back, rather than delete it and make it again."""
    for address, resource in stack.resources.items():
        now_at = address
        for later in ledger.state.history:
            now_at = later.moves.get(now_at, now_at) if later.number > revision.number else now_at
        if now_at not in stack.resources:
            resource.former_addresses.append(now_at)
