"""Keeping the state's knowledge of checks up to date, so that a plan can show one being added or removed."""

from __future__ import annotations

from runpod_iac._deploy.session import Session
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Checked
from runpod_iac._plan.checks import with_check
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan
from runpod_iac._state.document import State
from runpod_iac._state.hashes import UNSURE
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


def with_known_checks(session: Session, ledger: Ledger, context: Context) -> Context:
    """After an import, and in a state of the first release, only the last revision tells what has a check."""
    unknown = {
        address: kind.check_field.path
        for address, record in context.state.resources.items()
        if record.check is None and isinstance(kind := kind_of(address), Checked)
    }
    if not unknown:
        return context
    from runpod_iac._deploy.history.revisions import Revisions, latest

    if not (contents := latest(Revisions(session, ledger), context.state)):
        return context
    state = context.state.copy()
    for address, path in unknown.items():
        if item := contents.resources.get(address):
            state.resources[address] = evolve(
                state.resources[address], check=UNSURE if item.table.fields.get(path) else ""
            )
    return evolve(context, state=state)


def with_edited_checks(state: State, plan: Plan) -> State:
    state = state.copy()
    for address in (
        each.address for each in plan.checks.values() if each.is_edited and each.address in state.resources
    ):
        state.resources[address] = with_check(state.resources[address], plan.resources[address].resource)
    return state
