"""Reading what a plan needs: the state, the account, and whatever an unfinished run has done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._apply.recovery import recover
from runpod_iac._deploy import existing
from runpod_iac._deploy.guards import account as identity
from runpod_iac._deploy.guards import stack_file
from runpod_iac._deploy.owners import LazyOthers, OwnerFinder, owner_finder
from runpod_iac._deploy.read_ahead import markets_of
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.names import as_sent
from runpod_iac._kinds.schema.capabilities import TemplateKind
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._live.account import Account, read_account
from runpod_iac._live.reads import Reads
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.history import History
from runpod_iac._plan.model import Plan
from runpod_iac._plan.operations import Cause
from runpod_iac._plan.secrets.tokens import providers_named_by
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import Entry, Record, State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.salts import Salts
from runpod_iac._structs import evolve


def read_context(
    api: Api,
    stack: Stack,
    ledger: Ledger,
    resources: Iterable[Resource],
    kinds: Iterable[Kind] = (),
    stages: OwnerFinder | None = None,
    started: Reads | None = None,
) -> Context:
    """Read from Runpod every kind that the state or these resources use, and the further `kinds`."""
    stored, resources, backup = ledger.state, list(resources), ledger.newer_backup()
    ids: dict[Kind, set[str]] = defaultdict(set, {kind: set() for kind in [*kinds, *(r.kind for r in resources)]})
    for entry in stored.mentioned():
        ids[kind_of(entry.address)] |= {entry.record.id} - {""}
    for resource in resources:
        # Somebody else's public template is in no listing.
        if resource.existing and isinstance(resource.kind, TemplateKind):
            ids[resource.kind].add(resource.existing)
    for kind, id in existing.bound_objects(stored):
        if kind in ids:
            ids[kind].add(id)
    of_strays = [kind_of(entry.address) for entry in [*stored.strays, *(backup.mentioned() if backup else [])]]
    if_allowed = [*providers_named_by(resources), *of_strays]
    account = read_account(
        api,
        ids,
        if_allowed=if_allowed,
        markets=markets_of(resources),
        with_organization=stored.organization != "",
        started=started,
    )

    identity.refuse_other_account(api, ledger, account)
    stack_file.check(stack, ledger, account)
    salts = identity.open_salts(api, stored, account)
    hasher = Hasher(stored.salt, _secret_texts(stack), stored.memo, salts)
    existing.bind(stack, stored, account, hasher)
    state = recover(stored, account, api, hasher)
    others = LazyOthers(api, account, stages or OwnerFinder(stack, ledger))
    state.strays = [
        stray for stray in _strays(state, backup, account, api, salts) if not others.owner_of(stray.record.id)
    ]
    return Context(stack, state, account, hasher, others)


def context_for(
    session: Session, api: Api, stack: Stack, ledger: Ledger, options: Options, started: Reads | None = None
) -> Context:
    """The context in which to plan a stack as it was loaded."""
    declared = () if options.destroy and not options.adopt and ledger.state.entries() else stack.applied.values()
    existing.learn_from_history(session, ledger, stack)
    context = read_context(api, stack, ledger, declared, stages=owner_finder(session, stack, ledger), started=started)
    return with_history(session, ledger, evolve(context, options=options))


def with_history(session: Session, ledger: Ledger, context: Context) -> Context:
    def history() -> History:
        # Most plans never ask, and these modules are slow to import.
        from runpod_iac._deploy.history.for_plans import RevisionHistory
        from runpod_iac._deploy.history.revisions import Revisions

        return RevisionHistory(Revisions(session, ledger), ledger.state.history, context.hasher)

    return evolve(context, history=cache(history))


def _secret_texts(stack: Stack) -> list[str]:
    """The secrets that even a plan with no changes must fingerprint, in a stable order."""
    write_only = (
        value
        for _, resource in sorted(stack.resources.items())
        for path in sorted(resource.secret_paths)
        if isinstance(value := resource.values.get(path), str) and not resource.kind.field(path).readable
    )
    return [*(stack.secrets[reference] for reference in sorted(stack.secrets)), *write_only]


def _strays(state: State, backup: State | None, account: Account, api: Api, salts: Salts) -> list[Entry]:
    """The objects that may still exist, but that the state lost when it went back to an older version."""
    lost = [stray for stray in state.strays if stray.record.id]
    # If an offline command saved the stray, only the name of its planned create may be known.
    for stray in (stray for stray in state.strays if not stray.record.id):
        named = account.named(kind_of(stray.address), stray.record.name)
        lost += [Entry(stray.address, Record(o.id, o.name)) for o in named if as_sent(o.name) == stray.record.name]
    if backup:
        # The backup is from just before the last save, so it may know an object only as a planned create.
        scratch = Account(objects=account.objects)
        salts.add(backup.salts)
        found = recover(backup, scratch, api, Hasher(backup.salt, salts=salts), patience=0).entries()
        lost += [Entry(entry.address, Record(entry.record.id, entry.record.name)) for entry in found]
    known = {entry.record.id for entry in state.entries()} if lost else set()
    return [
        entry
        for id, entry in {entry.record.id: entry for entry in lost}.items()
        if id not in known and (entry.address.kind not in account.objects or account.find(kind_of(entry.address), id))
    ]


def refuse_drift(plan: Plan) -> None:
    overwrite = "or apply without --fail-on-drift to overwrite it."
    problems = []
    for change in plan.changes:
        if change.drifted:
            paths = ", ".join(field.path for field in change.fields if field.cause != Cause.EDIT)
            what = "it was deleted" if change.vanished else f"{paths} was changed"
            how = "" if change.vanished else f" with {advice.quoted('pull', change.address)}"
            remedy = f"Put the change in the stack{how}, {overwrite}"
            problems.append(Problem(f"drift: {what} outside rpctl", remedy, str(change.address)))
    for left in plan.left_alone:
        paths, pull = ", ".join(field.path for field in left.fields), advice.quoted("pull", left.address)
        remedy = (
            f"Put the change in the stack with {pull}, or overwrite it with {advice.quoted('apply', *left.repair)}."
        )
        problems.append(Problem(f"drift: {paths} was changed outside rpctl", remedy, str(left.address)))
    if problems:
        raise StackError(problems)
