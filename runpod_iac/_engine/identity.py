"""Making sure that a state is this account's. With the wrong one, everything would look deleted."""

from __future__ import annotations

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._errors import StateError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import PerMember
from runpod_iac._live.account import Account, read_organization
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger


def refuse_other_account(api: Api, ledger: Ledger, account: Account) -> None:
    state, where = ledger.state, ledger.store.location
    remedy = "Use that account's key (RUNPOD_API_KEY or --profile), or another --stage for this account."
    if state.account != account.id and account.organization is None:
        # The question was skipped if the state's own account is in no organisation.
        account.organization = read_organization(api) if state.organization == "" else None
        if account.organization is None:
            consequence = "a colleague's key is recognised only by the objects that it sees"
            account.notes.append(f"Couldn't read the account's organisation, so {consequence}.")
    if state.is_empty or not state.account:
        return
    if state.organization and account.organization:
        if state.organization != account.organization:
            owners = f"the Runpod organisation {state.organization}, and this API key to {account.organization}"
            raise StateError(f"The state {where} belongs to {owners}.", remedy)
        return
    has_left = state.organization and account.organization == ""
    if state.account == account.id and not has_left:
        return
    # One side's organisation is not known. A key that sees the state's objects belongs with them all the same.
    is_someone_else = account.id not in (None, state.account) and account.organization == ""
    if not is_someone_else and _sees_any(account, state):
        return
    if account.id:
        owner = f"organisation {state.organization}" if state.organization else f"account {state.account}"
        raise StateError(f"The state {where} belongs to the Runpod {owner}, and this API key to {account.id}.", remedy)
    if state.entries():
        raise StateError(
            f"This API key sees nothing of what is in {where}, and may not read which account it belongs to.",
            f"Grant it account:read. If everything really is gone, forget it with {advice.quoted('state rm', '*')}.",
        )


def _sees_any(account: Account, state: State) -> bool:
    """Only a listing counts, since anyone can ask for a public template. Two accounts can also hold one SSH key."""
    return any(
        entry.record.id not in account.unlisted and account.find(kind, entry.record.id)
        for entry in state.mentioned()
        if not (isinstance(kind := kind_of(entry.address), PerMember) and account.id)
    )
