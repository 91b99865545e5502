"""Saved plans. Applying one plans again from the saved stack, and goes ahead only if the result is the same."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import evolve, field, frozen

from runpod_iac._api.client import Api
from runpod_iac._engine import planning
from runpod_iac._engine.history import Config
from runpod_iac._engine.session import Session, Settings
from runpod_iac._errors import Problem, RpctlError, StackError, StateError
from runpod_iac._plan.model import Change, Options, Plan
from runpod_iac._stack.files import environment
from runpod_iac._stack.loader import NAMES_ONLY, Needs, load, load_snapshot
from runpod_iac._stack.model import UNKNOWN, Stack
from runpod_iac._state.document import Hashes, decode, encode
from runpod_iac._state.hashes import UNSURE, Hasher
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.local import write_atomically

FORMAT_VERSION = 1
_PLAN_AGAIN = "Nothing was changed. Plan again, and review that."


@frozen
class Reviewed:
    address: str
    action: str
    id: str | None
    effects: list[str]
    fields: dict[str, Hashes]
    """Of the desired and the live value."""


@frozen
class Review:
    """What a plan rests on and what it does, in hashes."""

    config: Config
    options: Options
    state_digest: str
    salt: str
    account: str | None
    changes: list[Reviewed]
    drained: list[str] = field(factory=list)

    @classmethod
    def of(cls, plan: Plan, ledger: Ledger) -> Review:
        return cls(
            Config.of(plan.stack, plan.hasher),
            plan.options,
            ledger.digest,
            ledger.state.salt,
            plan.account.id,
            [_reviewed(plan, change) for change in plan.changes],
            sorted(removal.address for removal in plan.quota.drained),
        )


@frozen
class SavedPlan:
    review: Review
    files: list[str]
    """The stack file, from the plan file's folder and from where the plan was made."""
    stage: str
    state: str | None
    sandbox: bool


def _reviewed(plan: Plan, change: Change) -> Reviewed:
    fields = {}
    for each in change.fields:
        target = plan.targets[change.address]
        spec, desired = target.kind.field(each.path), target.values.get(each.path)
        live = target.live.values.get(each.path) if target.live else None
        fields[each.path] = Hashes(
            UNSURE if desired is UNKNOWN else plan.hasher.applied(spec, desired, each.secret),
            plan.hasher.live(spec, live, each.secret or each.before_hidden),
        )
    return Reviewed(change.address, change.action.value, change.id, [effect.value for effect in change.effects], fields)


def save(path: Path, session: Session, plan: Plan, ledger: Ledger) -> None:
    precious = [*plan.stack.files, *session.settings.env_files, Path(ledger.store.location)]
    if path.resolve() in {file.resolve() for file in precious}:
        raise RpctlError(
            f"--out {path} would overwrite a file of the stack.", "Choose another name, such as plan.json."
        )
    files = [Path(os.path.relpath(session.path, start)).as_posix() for start in (path.parent, Path.cwd())]
    place = session.settings.state or session.environ.get("RPCTL_STATE")
    saved = SavedPlan(Review.of(plan, ledger), files, plan.stack.stage, place, session.settings.sandbox)
    try:
        write_atomically(path, encode(saved, FORMAT_VERSION))
    except OSError as error:
        raise RpctlError(f"Couldn't write {path}: {error.strerror}", "Choose another place for --out.") from None


def read(path: Path, settings: Settings) -> tuple[Review, Settings]:
    """The review, and the settings under which it was made."""
    remedy = "Make one with `rpctl plan --out FILE`. To name a stack file, use -f."
    try:
        saved = decode(path.read_bytes(), SavedPlan, FORMAT_VERSION, f"The saved plan {path}", remedy)
    except OSError as error:
        raise RpctlError(f"Couldn't read the saved plan {path}: {error.strerror}", remedy) from None
    stage = settings.stage or environment(settings.env_files).get("RPCTL_STAGE", saved.stage)
    if settings.vars or stage != saved.stage or (settings.sandbox and not saved.sandbox):
        raise RpctlError(
            f"A saved plan fixes --var, --stage and --sandbox. This one is for the stage {saved.stage}.",
            "Leave them out, with RPCTL_STAGE, or plan again with them.",
        )
    places = [start / file for start, file in zip((path.parent, Path()), saved.files, strict=False)]
    if not (file := settings.file or next((place for place in places if place.is_file()), None)):
        raise RpctlError(f"The stack file of {path} was not found.", "The state is found through it: name it with -f.")
    state = settings.state or saved.state
    return saved.review, evolve(settings, file=file, stage=saved.stage, state=state, sandbox=saved.sandbox)


def stack_of(session: Session, review: Review) -> Stack:
    stack = load_snapshot(session.inputs(Needs()), review.config.as_snapshot("The saved plan"), "the saved plan")
    # Before the first apply there is no state by which to tell that this is another stack's folder.
    with suppress(StackError):
        here = load(evolve(session.inputs(NAMES_ONLY), vars=stack.snapshot.vars))
        if here.name != stack.name:
            message = f'The plan is for the stack "{stack.name}", and {session.path} is "{here.name}".'
            raise RpctlError(message, "Name the right stack file with -f.")
    return stack


def plan_again(api: Api, stack: Stack, ledger: Ledger, review: Review) -> Plan:
    if ledger.digest != review.state_digest:
        raise StateError(f"The state {ledger.store.location} has changed since the plan was made.", _PLAN_AGAIN)
    ledger.state.salt = review.salt
    if moved := review.config.moved_secrets(stack, Hasher(review.salt)):
        raise StackError(
            Problem(f"the secret ${{{s}}} has changed since the plan was made", _PLAN_AGAIN) for s in moved
        )
    plan = planning.plan(api, stack, ledger, review.options)
    if problems := list(_differences(review, Review.of(plan, ledger))):
        raise StackError(problems)
    return plan


def _differences(then: Review, now: Review) -> Iterator[Problem]:
    if then.account and now.account and then.account != now.account:
        yield Problem(f"the plan was made for the account {then.account}, not {now.account}", _PLAN_AGAIN)
    for address in set(now.drained) - set(then.drained):
        yield Problem("it would now be scaled to zero first, as the quota is tighter", _PLAN_AGAIN, address)
    old, new = ({(c.address, c.action == "delete" and c.id): c for c in review.changes} for review in (then, now))
    for key in dict.fromkeys([*old, *new]):
        was, is_now = old.get(key), new.get(key)
        if was != is_now:
            before, after = (change.fields if change else {} for change in (was, is_now))
            paths = [path for path in before | after if before.get(path) != after.get(path)]
            is_gone_or_new = [change and change.action for change in (was, is_now)].count("create") == 1
            what = ", ".join(paths) if paths and not is_gone_or_new else "it"
            yield Problem(f"{what} has changed on Runpod since the plan was made", _PLAN_AGAIN, key[0])
