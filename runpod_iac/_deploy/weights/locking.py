"""Finds the commit of each repository in the lock file, and asks the hub only for what that file lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from runpod_iac._address import Address
from runpod_iac._code.lock import Lock, PinnedWeights, lock_path
from runpod_iac._code.spec import CodeError
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import Repository, Weights
from runpod_iac._kinds.shared.code_fields import SECRET_IN_WEIGHTS, WEIGHTS
from runpod_iac._stack.model import DEFAULT_STAGE, Resource, Stack
from runpod_iac._stack.report import merge_duplicates
from runpod_iac._structs import evolve

if TYPE_CHECKING:
    from runpod_iac._deploy.weights.hubs import Access


class Pinner:
    """Pins the weights of any stages of one stack file. With `upgrade`, each revision is asked for again, once."""

    def __init__(self, session: Session, *, upgrade: bool = False) -> None:
        self.notes: list[str] = []
        self._session = session
        self._upgrade = upgrade
        self._path = lock_path(session.path)
        self._found: dict[Repository, PinnedWeights] = {}

    def pin(
        self, stack: Stack, resources: Sequence[Resource], templates: Mapping[Address, Values]
    ) -> dict[Address, Weights]:
        """Raises StackError with every repository that cannot be pinned. `templates` are the `existing` ones."""
        if secret := [each for each in resources if WEIGHTS.path in each.secret_paths]:
            raise StackError(merge_duplicates([each.problem(WEIGHTS.path, *SECRET_IN_WEIGHTS) for each in secret]))
        try:
            lock = self._read()
            missing: dict[Repository, list[Resource]] = {}
            for resource in resources:
                for wanted in (each for each in _repositories(resource) if each not in self._found):
                    if (entry := _entry_for(lock, wanted)) and not self._upgrade:
                        self._found[wanted] = entry
                    else:
                        missing.setdefault(wanted, []).append(resource)
            if missing:
                self._ask_hubs(stack, lock, missing, templates)
            self._record(stack, resources, is_needed=bool(missing))
        except CodeError as error:
            raise StackError([Problem(error.message, error.remedy, file=error.file)]) from None
        return {
            each.address: evolve(each.values[WEIGHTS.path], repositories=tuple(map(self._pinned, _repositories(each))))
            for each in resources
        }

    def _read(self) -> Lock:
        return Lock.read(self._path, may_be_damaged=self._upgrade)

    def _pinned(self, wanted: Repository) -> Repository:
        entry = self._found[wanted]
        return evolve(
            wanted, commit=entry.commit, size=entry.size, large_files=entry.large_files, needs_token=entry.needs_token
        )

    def _ask_hubs(
        self,
        stack: Stack,
        lock: Lock,
        missing: Mapping[Repository, list[Resource]],
        templates: Mapping[Address, Values],
    ) -> None:
        from runpod_iac._deploy.weights.hubs import Hubs
        from runpod_iac._threads import ThreadPool

        # New patterns must not move the commit, and all users of a revision share one.
        known = [*(() if self._upgrade else lock.weights), *self._found.values()]
        commits = {(each.repo, each.revision): each.commit for each in known if not each.is_given}
        problems: list[Problem] = []

        def look_up(repo: str) -> None:
            for wanted in (each for each in missing if each.repo == repo):
                name = (repo, wanted.revision)
                # Of several resources, one that has a token may be the only one that can read it.
                access: Access = max(accesses[wanted], key=lambda each: bool(each.token))
                try:
                    entry, notes = hubs.look_up(wanted, wanted.commit or commits.get(name, wanted.revision), access)
                except RpctlError as error:
                    message = f"cannot pin {repo}: {error.message}"
                    problems.extend(each.problem(WEIGHTS.path, message, error.remedy) for each in missing[wanted])
                    continue
                self._found[wanted] = evolve(entry, is_given=bool(wanted.commit))
                self.notes += notes
                if not wanted.commit:
                    commits[name] = entry.commit

        with closing(Hubs(self._session, stack)) as hubs, ThreadPool(self._session.settings.parallelism) as pool:
            accesses = {
                wanted: [
                    hubs.access_of(each, templates.get(each.template, {}) if each.template else {}) for each in users
                ]
                for wanted, users in missing.items()
            }
            list(pool.map(look_up, dict.fromkeys(each.repo for each in missing)))
        if problems:
            raise StackError(merge_duplicates(sorted(problems, key=str)))

    def _record(self, stack: Stack, resources: Sequence[Resource], *, is_needed: bool) -> None:
        """Without `is_needed` only `used_by` would change, so a read-only folder is fine."""
        declared = {DEFAULT_STAGE, *stack.stages}
        # A preview stage is short-lived, so it uses pins without being recorded.
        if not (is_needed or stack.stage in declared):
            return
        # The lock file is read again, because a plan for another stage may have written it meanwhile.
        lock = self._read()
        before = list(lock.weights)
        used = {f"{stack.stage} {each.address}": [self._found[r] for r in _repositories(each)] for each in resources}
        lock.use_weights(used, lambda user: user.partition(" ")[0] in declared)
        if lock.weights != before:
            with suppress(*(() if is_needed else (CodeError,))):
                lock.write()

    def forget_others(self, stack: Stack, addresses: Sequence[Address]) -> None:
        """Drop the weights that were used only by resources that have left this stage, or have none any more."""
        # Whatever needs the lock file has reported a fault in it.
        with suppress(CodeError):
            lock, kept = self._read(), {f"{stack.stage} {address}" for address in addresses}
            users = {user for entry in lock.weights for user in entry.used_by if user.startswith(f"{stack.stage} ")}
            if users - kept:
                lock.use_weights({user: [] for user in users - kept}, lambda user: True)
                lock.write()


def _repositories(resource: Resource) -> tuple[Repository, ...]:
    weights: Weights = resource.values[WEIGHTS.path]
    return weights.repositories


def _entry_for(lock: Lock, wanted: Repository) -> PinnedWeights | None:
    request = (wanted.repo, wanted.revision, wanted.include, wanted.exclude, wanted.commit)
    return next((entry for entry in lock.weights if entry.request == request), None)
