"""Planning the way back to a revision. Its resources are matched with today's objects by id."""

from __future__ import annotations

from collections.abc import Collection, Container

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._commands.rollback.kept import with_kept_named
from runpod_iac._commands.rollback.matching import Match, match
from runpod_iac._commands.rollback.scope import MissingSecretError, narrowed
from runpod_iac._deploy import planning
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.goal import Proposal, has_weights
from runpod_iac._deploy.history.revisions import Revisions, latest
from runpod_iac._deploy.owners import owner_finder
from runpod_iac._deploy.review import Review
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem, RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan.context import Binding, Context, Options
from runpod_iac._plan.planner import make_plan
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import Stack, covers
from runpod_iac._stack.stored.flat import load_flat
from runpod_iac._state.document import MAX_REVISIONS, Revision, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


class RevisionGoal(Struct, frozen=True):
    """Taking back what has been deployed since a revision."""

    stack: Stack
    """The stack file as it is now. It says where the state is, and what is protected."""
    number: int | None
    options: Options
    review: Review | None = None
    """The plan that the user has agreed to."""

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal:
        if self.review:
            self.review.resume(ledger)
        revisions, stages = Revisions(session, ledger), owner_finder(session, self.stack, ledger)
        revision = choose(revisions, ledger.state, self.number, self.stack.remember)
        matched = match(revisions, revision, ledger.state, stages.owner_of)
        # A rollback needs only the secrets that it writes, and those are known once it has been planned.
        stack = _load(session, self.stack, revision, matched, Needs(secrets=False))
        if not self.review:
            session.say(f"Going back to revision {revision.number} of {revision.time}. The stack file stays as it is.")
        api = session.api(stack)
        context = evolve(
            planning.read_context(api, stack, ledger, stack.resources.values(), stages=stages),
            options=self.options,
            file_today=self.stack,
            is_rollback=True,
            skip_checks=skip_checks,
        )
        context = planning.with_history(session, ledger, context)
        _bind_existing(context, matched)
        now_at = {address: revisions.address_now(address, revision) for address in stack.resources}
        context = evolve(context, bindings=_now_borrowed(context, now_at) | matched.bindings)
        gone = _taken_over_and_gone(context, revisions.read(revision).resources)
        context = evolve(
            context, options=evolve(context.options, excludes=(*self.options.excludes, *matched.untouched, *gone))
        )
        _adjust_to_today(context, now_at)
        kept = {address: table.code for address, table in matched.tables.items() if table.code}
        _leave_unrecorded_code(stack, kept)
        context = attach.from_kept(session, api, ledger.store, context, kept)
        if has_weights(stack):
            from runpod_iac._deploy.weights.attach import for_rollback

            context = for_rollback(context)
        last = latest(revisions, ledger.state)
        try:
            context = narrowed(context, matched, last, revision.number, is_exact=_is_exact(ledger.state))
        except MissingSecretError:
            # This raises the loader's own error, which says what to set.
            _load(session, self.stack, revision, matched, Needs())
            raise
        proposal = Proposal(with_kept_named(make_plan(context), context), context, api, revision.number)
        return self.review.confirm(proposal, ledger) if self.review else proposal

    def as_reviewed(self, proposal: Proposal, ledger: Ledger) -> RevisionGoal:
        return evolve(self, number=proposal.revision, review=Review.without_code(proposal, ledger))


def _is_exact(state: State) -> bool:
    """Whether the last revision is what was last deployed. It is not after a destroy, or a run that did not commit."""
    writes = (intent for intent in state.pending if intent.action in ("create", "update") and not intent.record.canary)
    return not state.past_history and all(isinstance(kind_of(intent.address), Transient) for intent in writes)


def choose(revisions: Revisions, state: State, number: int | None, remembered: Collection[str] = ()) -> Revision:
    """The revision to go back to. By default it is the latest one that differs from the last apply."""
    history = state.history
    if number is not None:
        found = next((revision for revision in history if revision.number == number), None)
    elif not _is_exact(state):
        # The changes to take back are in no revision, so the latest revision is the one to restore.
        found = history[-1] if history else None
    else:
        applies = [index for index, revision in enumerate(history) if not revision.is_import]
        earlier = reversed(history[: applies[-1]]) if applies else ()
        found = next((each for each in earlier if _differ(revisions, each, history[applies[-1]], remembered)), None)
    if not found:
        which = "earlier revision to go back to" if number is None else f"revision {number}"
        raise RpctlError(
            f"There is no {which}.", f"{advice.quoted('history')} lists the last {MAX_REVISIONS} revisions."
        )
    return found


def _differ(revisions: Revisions, one: Revision, other: Revision, remembered: Collection[str]) -> bool:
    # Going past an apply that only ran a task would take back an older release that nobody meant.
    if any(change.action == "run" for change in other.changes):
        return True
    in_both = (name for name in remembered if name in one.vars and name in other.vars)
    if any(str(one.vars[name]) != str(other.vars[name]) for name in in_both):
        return True
    return not revisions.read(one).asks_the_same_as(revisions.read(other))


def _load(session: Session, today: Stack, revision: Revision, matched: Match, needs: Needs) -> Stack:
    label, inputs = f"revision {revision.number}", evolve(session.inputs(needs), vars={})
    stack = load_flat(inputs, today, matched.tables, matched.outputs, label)
    warnings = [*stack.warnings, *matched.warnings]
    for flag, is_given in (("--var", session.settings.vars), ("--vars-from", session.settings.vars_from)):
        if is_given:
            warnings.append(Problem(f"{flag} was ignored: the variables are those of {label}."))
    given = {name: revision.vars[name] for name in revision.given_vars}
    snapshot = evolve(stack.snapshot, vars=given, recalled={})
    remember = [name for name in stack.remember if name in revision.vars]
    # The revision was within its own cost cap, and today's must not block the way back.
    return evolve(
        stack, vars=revision.vars, snapshot=snapshot, remember=remember, warnings=warnings, max_hourly_cost=None
    )


def _bind_existing(context: Context, matched: Match) -> None:
    """The revision's own objects come before those that today's names are bound to, unless they are gone."""
    for address, id in matched.borrowed.items():
        resource = context.stack.resources.get(address)
        if resource and resource.existing and context.account.find(resource.kind, id):
            context.account.bound[resource.kind.name, resource.existing] = id


def _now_borrowed(context: Context, now_at: dict[Address, Address]) -> dict[Address, Binding]:
    """A revision of version 1 has no ids. If a table is `existing` by now, its value finds the object."""
    bindings = {}
    for address, resource in context.stack.resources.items():
        table = context.today.resources.get(now_at[address])
        if table and table.existing and not resource.existing:
            found = context.account.look_up(resource.kind, table.existing)
            name = resource.kind.name_of(resource.values)
            if len(found) == 1 and name and found[0] in context.account.named(resource.kind, name):
                bindings[address] = Binding(found[0].id)
    return bindings


def _leave_unrecorded_code(stack: Stack, kept: Container[Address]) -> None:
    """An import records a table and bundles nothing, so its revision has no code to go back to."""
    for resource in attach.with_code(stack.resources.values()):
        if resource.address not in kept and isinstance(resource.kind, RunsCode):
            spec = resource.kind.code_field
            resource.ignore += (spec.path, *(path for path in spec.supplies if path not in resource.values))
            message = "That revision did not record its code, so the code stays as it is."
            stack.warnings.append(Problem(message, address=str(resource.address)))


def _taken_over_and_gone(context: Context, in_revision: Container[Address]) -> list[Address]:
    """The objects that were imported after the revision and have been deleted since. They are not created again."""
    return [
        address
        for address, record in context.state.resources.items()
        if record.created is None
        and address in context.stack.resources
        and address not in in_revision
        and not context.live(address, record)
    ]


def _adjust_to_today(context: Context, now_at: dict[Address, Address]) -> None:
    for address, resource in context.stack.resources.items():
        if table := context.today.resources.get(now_at[address]):
            # A rollback needs the same quota as the deploy did, so it keeps `delete_first`.
            resource.delete_first |= table.delete_first
            # Adding `ignore` makes no revision, so an earlier revision would overwrite a field that is now ignored.
            if ignored := tuple(path for path in table.ignore if not covers(resource.ignore, path)):
                resource.ignore += ignored
                message = f"The stack file ignores {', '.join(ignored)}, so the rollback does too."
                context.stack.warnings.append(Problem(message, address=str(address)))
        live = context.account.find(resource.kind, binding.id) if (binding := context.bindings.get(address)) else None
        for spec in resource.kind.sent_fields if live else ():
            size, now = resource.values.get(spec.path), live and live.values.get(spec.path)
            # A disk that cannot shrink must not stand in the way of the rest.
            if spec.grows_only and isinstance(size, int) and isinstance(now, int) and size < now:
                resource.ignore += (spec.path,)
                message = f"`{spec.path}` cannot shrink, so it stays as it is."
                context.stack.warnings.append(Problem(message, address=str(address)))
