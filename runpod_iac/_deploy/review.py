"""A plan that someone has seen. It is made again under the lock, and goes ahead only if the result is the same."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy import planning
from runpod_iac._deploy.code import attach as code
from runpod_iac._deploy.goal import Proposal, checked_plan, has_weights
from runpod_iac._deploy.pins import attach as pins
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.stack_copy import StackCopy, changed_secrets
from runpod_iac._errors import Problem, RpctlError, StackError, StateError
from runpod_iac._kinds.field_types.images import Pin
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.changes import Change
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.model import Plan
from runpod_iac._stack.loader import NAMES_ONLY, Needs, load, load_snapshot
from runpod_iac._stack.model import UNKNOWN, Stack
from runpod_iac._stack.stored.flat import SavedCode, kept_code
from runpod_iac._state.document import Hashes
from runpod_iac._state.hashes import UNSURE, Hasher
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.salts import Sealed, hashed_id
from runpod_iac._structs import Stored, evolve

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle


PLAN_AGAIN = "Nothing was changed. Plan again, and review that."


class Reviewed(Stored, frozen=True):
    """One change as it was reviewed, with hashes in place of values."""

    address: str
    action: str
    id: str | None
    effects: list[str]
    fields: dict[str, Hashes]
    """For each field, the hashes of the desired value and of the live value."""


class Review(Stored, frozen=True):
    """The inputs and the changes of a plan, with hashes in place of values."""

    config: StackCopy
    options: Options
    state_digest: str
    salt: str
    account: str | None
    changes: list[Reviewed]
    drained: list[str] = []
    organization: str | None = None
    code: dict[Address, SavedCode] = {}
    bundles: dict[str, str] = {}
    """The bundles by digest, in base64. Planning writes nothing to the store, so the plan must carry them."""
    canaries: list[str] = []
    pins: dict[Address, Pin] = {}
    has_new_pins: bool = False
    salts: dict[str, Sealed] = {}
    marks_every_loss: bool = True
    """False in a plan that was migrated from version 1 or 2. Those do not mark a pod's restart as a loss of data."""
    weights: dict[Address, str] = {}
    """The pinned weights, so that the apply reads no lock file."""

    @classmethod
    def of(cls, proposal: Proposal, ledger: Ledger) -> Review:
        stack = proposal.context.stack
        return evolve(
            cls.without_code(proposal, ledger),
            code={address: kept for address, each in stack.applied.items() if (kept := kept_code(each))},
            bundles={
                digest: base64.b64encode(each.archive).decode() for digest, each in code.bundles_of(stack).items()
            },
            pins={address: each.pin for address, each in stack.applied.items() if each.pin},
            weights=_pinned_weights(stack),
            has_new_pins=proposal.context.has_new_pins,
        )

    @classmethod
    def without_code(cls, proposal: Proposal, ledger: Ledger) -> Review:
        plan, context = proposal.plan, proposal.context
        return cls(
            StackCopy.of(context.stack, context.hasher),
            plan.options,
            ledger.digest,
            ledger.state.salt,
            hashed_id(context.account.id),
            [_reviewed(plan, change, context.hasher) for change in plan.changes],
            sorted(str(delete.address) for delete in plan.deletes if delete.is_drained),
            hashed_id(context.account.organization),
            canaries=[str(canary.address) for canary in plan.canaries],
            salts=ledger.state.salts,
        )

    def resume(self, ledger: Ledger) -> None:
        """Check that the state has not changed, and give it the salt that the review's hashes were made with."""
        state = ledger.state
        if ledger.digest != self.state_digest:
            raise StateError(f"The state {ledger.store.location} has changed since the plan was made.", PLAN_AGAIN)
        state.salt, state.salts = self.salt, state.salts | self.salts

    def refuse_other_account(self, context: Context) -> None:
        id, organization = hashed_id(context.account.id), hashed_id(context.account.organization)
        # The key has already been checked against a state that is not empty, and that check accepts a colleague's.
        is_one_organization = self.organization == organization if self.organization else not context.state.is_empty
        if self.account and id and self.account != id and not is_one_organization:
            message = "the plan was made for the account of another API key"
            raise StackError([Problem(message, PLAN_AGAIN)])

    def confirm(self, proposal: Proposal, ledger: Ledger) -> Proposal:
        """Raises unless the new plan is the one that was reviewed."""
        if problems := list(_differences(self, Review.without_code(proposal, ledger))):
            raise StackError(problems)
        return proposal

    def bundle(self, digest: str) -> Bundle:
        with suppress(KeyError, ValueError):
            if bundle := code.unpacked(base64.b64decode(self.bundles[digest]), digest):
                return bundle
        raise StateError("The saved plan is damaged: its code is not what was planned.", PLAN_AGAIN)


def _pinned_weights(stack: Stack) -> dict[Address, str]:
    if not has_weights(stack):
        return {}
    from runpod_iac._deploy.weights.attach import pins_of

    return {address: weights.as_text() for address, weights in pins_of(stack).items()}


def _reviewed(plan: Plan, change: Change, hasher: Hasher) -> Reviewed:
    fields = {}
    for each in change.fields:
        planned = plan.planned(Address(change.address))
        spec, desired = planned.kind.field(each.path), planned.values.get(each.path)
        live = planned.live.values.get(each.path) if planned.live else None
        fields[each.path] = Hashes(
            UNSURE if desired is UNKNOWN else hasher.applied(spec, desired, each.secret),
            hasher.live(spec, live, each.secret or each.before_hidden),
        )
    return Reviewed(
        str(change.address), change.action.value, change.id, [effect.value for effect in change.effects], fields
    )


class ReviewedGoal(Struct, frozen=True):
    """A plan that someone has seen. It is made again under the lock, and must come out the same."""

    stack: Stack
    review: Review
    file_today: Stack | None = None

    @classmethod
    def load(cls, session: Session, review: Review) -> ReviewedGoal:
        stack = load_snapshot(session.inputs(Needs()), review.config.as_snapshot("The saved plan"), "the saved plan")
        today = None
        with suppress(StackError):
            today = load(evolve(session.inputs(NAMES_ONLY), vars=stack.snapshot.vars))
        # Before the first apply, only the name shows that this is another stack's folder.
        if today and today.name != stack.name:
            message = f'The plan is for the stack "{stack.name}", and {session.path} is "{today.name}".'
            raise RpctlError(message, "Name the right stack file with -f.")
        return cls(stack, review, today)

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal:
        review = self.review
        review.resume(ledger)
        stack = pins.with_pins(self.stack, review.pins)
        if has_weights(stack):
            from runpod_iac._deploy.weights.attach import from_saved

            stack = from_saved(stack, review.weights, PLAN_AGAIN)
        context = evolve(
            planning.context_for(session, api, stack, ledger, review.options),
            file_today=self.file_today,
            skip_checks=skip_checks,
            has_new_pins=review.has_new_pins,
        )
        review.refuse_other_account(context)
        if changed := changed_secrets(self.stack, review.config.secrets, context.hasher):
            message = "the secret ${{{}}} has changed since the plan was made"
            raise StackError(Problem(message.format(source), PLAN_AGAIN) for source in changed)
        context = code.from_kept(session, api, ledger.store, context, review.code, review.bundle)
        return review.confirm(Proposal(checked_plan(context), context, api), ledger)

    def as_reviewed(self, proposal: Proposal, ledger: Ledger) -> ReviewedGoal:
        return self


def _differences(then: Review, now: Review) -> Iterator[Problem]:
    for address in set(now.drained) - set(then.drained):
        yield Problem("it would now be scaled to zero first, as the quota is tighter", PLAN_AGAIN, address)
    for address in sorted(set(then.canaries) - set(now.canaries)):
        yield Problem("it would now have no canary", PLAN_AGAIN, address)
    old, new = ({(c.address, c.action == "delete" and c.id): c for c in review.changes} for review in (then, now))
    for key in dict.fromkeys([*old, *new]):
        was, is_now = old.get(key), new.get(key)
        if was and is_now and not then.marks_every_loss and Effect.LOSES_DATA not in was.effects:
            is_now = evolve(is_now, effects=[each for each in is_now.effects if each != Effect.LOSES_DATA])
        if was != is_now:
            before, after = (change.fields if change else {} for change in (was, is_now))
            paths = [path for path in before | after if before.get(path) != after.get(path)]
            is_gone_or_new = [change and change.action for change in (was, is_now)].count("create") == 1
            what = ", ".join(paths) if paths and not is_gone_or_new else "it"
            yield Problem(f"{what} has changed on Runpod since the plan was made", PLAN_AGAIN, key[0])
