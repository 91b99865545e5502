"""Making sure that a state is this account's. With the wrong one, everything would look deleted."""

from __future__ import annotations

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._errors import StateError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import PerMember
from runpod_iac._live.account import Account, read_organization
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.salts import Salts, hashed_id


def refuse_other_account(api: Api, ledger: Ledger, account: Account) -> None:
    state, where = ledger.state, ledger.store.location
    remedy = "Use that account's key (RUNPOD_API_KEY or --profile), or another --stage for this account."
    id = hashed_id(account.id)
    if state.account != id and account.organization is None:
        # The organisation has not been read yet if the state's account is in none.
        account.organization = read_organization(api) if state.organization == "" else None
        if account.organization is None:
            consequence = "a colleague's key is recognised only by the objects that it sees"
            account.notes.append(f"Couldn't read the account's organisation, so {consequence}.")
    if state.is_empty or not state.account:
        return
    if state.organization and account.organization:
        if state.organization != hashed_id(account.organization):
            raise StateError(f"The state {where} belongs to another Runpod organisation than this API key.", remedy)
        return
    has_left = state.organization and account.organization == ""
    if state.account == id and not has_left:
        return
    # One of the two organisations is not known, so the key is accepted if it sees the state's objects.
    is_someone_else = id not in (None, state.account) and account.organization == ""
    if not is_someone_else and _sees_any(account, state):
        return
    if account.id:
        owner = f"another Runpod {'organisation' if state.organization else 'account'}"
        raise StateError(f"The state {where} belongs to {owner} than this API key.", remedy)
    if state.entries():
        raise StateError(
            f"This API key sees nothing of what is in {where}, and may not read which account it belongs to.",
            f"Grant it account:read. If everything really is gone, forget it with {advice.quoted('state rm', '*')}.",
        )


def open_salts(api: Api, state: State, account: Account) -> Salts:
    """Open the state's salts, and seal them for this API key too. A state with no usable salt gets a new one."""
    missing_scope = None
    if account.id is None:
        missing_scope = "account:read"
    elif account.organization is None and state.organization != "":
        missing_scope = "membership:read"
    salts = Salts([account.organization, account.id, api.key], missing_scope)
    state.salts = salts.add(state.salts)
    if state.salt and salts.is_lost(state.salt) and state.resources:
        account.notes.append(
            "The fingerprints in the state were keyed for an account or an API key that this key does not know, so "
            "each secret that Runpod does not show is written once more."
        )
    if not state.salt or salts.is_lost(state.salt) or (state.is_empty and not salts.is_open(state.salt)):
        state.salt, sealed = salts.new()
        state.salts = state.salts | {state.salt: sealed}
    return salts


def _sees_any(account: Account, state: State) -> bool:
    """Only a listing counts, since anyone can ask for a public template. Two accounts can also hold one SSH key."""
    return any(
        entry.record.id not in account.unlisted and account.find(kind, entry.record.id)
        for entry in state.mentioned()
        if not (isinstance(kind := kind_of(entry.address), PerMember) and account.id)
    )
