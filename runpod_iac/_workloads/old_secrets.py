"""Finds the objects that still hold a secret's value from before its rotation.

The state records the secrets of the containers that rpctl started. Runpod's timestamps decide all other cases: a
rotation or a restart in the console, a run that was killed, an import, and a state in an older format.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.times import parse_time
from runpod_iac._api.workers import Worker, list_workers
from runpod_iac._apply.held_secrets import Version, versions_in
from runpod_iac._kinds.health.boots import all_started_after, boot_mark, booted_at, created_at, is_on
from runpod_iac._kinds.health.fleet import HasWorkers, version_of
from runpod_iac._kinds.schema.capabilities import disturbance_of, wanted_by
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._state.document import Held


def read_versions(
    api: Api, account: Account, users: Iterable[tuple[Kind, Live]]
) -> tuple[dict[str, Version], list[str]]:
    """Return the versions of the account's secrets, and a message for each problem in reading them.

    The secrets are listed only if one of these objects uses a secret.
    """
    tokens = {token for kind, live in users for token in wanted_by(kind, live.values)}
    more, problems = Account(), []
    for kind in required_providers():
        if kind.name not in account.objects and any(token.startswith(kind.token_prefix) for token in tokens):
            try:
                more.add(kind, kind.list(api))
            except ApiError as error:
                problems.append(
                    f"Couldn't list each {kind.name} ({error.message}), so what holds an old one is unknown."
                )
        for live in (account.objects | more.objects).get(kind.name, {}).values():
            if not (live.is_understood or tokens.isdisjoint(kind.provides({NAME.path: live.name}))):
                problems.append(f"Couldn't read the {kind.name} {live.name}, so what holds an old one is unknown.")
    return versions_in(account) | versions_in(more), problems


def missing_secrets(kind: Kind, live: Live, versions: Mapping[str, Version]) -> list[str]:
    """Return the secrets that the object uses and the account lacks. Use it only if `read_versions` had no problem."""
    absent = set(wanted_by(kind, live.values)) - versions.keys()
    prefixes = [provider.token_prefix for provider in required_providers()]
    return sorted(token.removeprefix(prefix) for prefix in prefixes for token in absent if token.startswith(prefix))


def old_secrets(
    api: Api,
    kind: Kind,
    live: Live,
    held: Held | None,
    versions: Mapping[str, Version],
    workers: Sequence[Worker] | None = None,
) -> list[str]:
    """Return the secrets of which the object holds an old value. Passing `workers` saves a request."""
    if not is_on(kind, live.values):
        return []
    starts, stamps = _StartTimes(api, kind, live, workers), held.secrets if held else {}
    is_same_boot = bool(held and held.boot and held.boot == boot_mark(kind, live))

    def is_old(token: str) -> bool:
        stamp, version = stamps.get(token), versions[token]
        if stamp is None:
            return starts.is_before(version)
        return stamp != version.stamp and (is_same_boot or not starts.is_after(version))

    return sorted(versions[token].secret.name for token in _used(kind, live, stamps) & versions.keys() if is_old(token))


def _used(kind: Kind, live: Live, remembered: Collection[str]) -> set[str]:
    # Runpod does not report the container settings of a kind that cannot change them, so the state's list is used.
    return set(wanted_by(kind, live.values) if disturbance_of(kind) else remembered)


class _StartTimes:
    """The times at which one object's containers started. Each is requested at most once, and only if needed."""

    def __init__(self, api: Api, kind: Kind, live: Live, workers: Sequence[Worker] | None) -> None:
        self._api = api
        self._kind = kind
        self._live = live
        self._workers = workers
        self._latest: list[float | None] = []

    def is_after(self, version: Version) -> bool:
        """Whether the object was certainly restarted after the secret was set, and no older worker still serves."""
        set_at, latest = parse_time(version.stamp), self._latest_boot()
        if set_at is None or latest is None or latest <= set_at:
            return False
        old = [worker for worker in self._serving() if worker.is_old(version_of(self._live))]
        return all_started_after(old, set_at)

    def is_before(self, version: Version) -> bool:
        """Whether the secret was certainly rotated after the object was started."""
        set_at = parse_time(version.stamp)
        if set_at is None or set_at <= max(created_at(version.secret) or 0, created_at(self._live) or 0):
            return False
        # Scaling to zero and back makes no release, so only the workers show such a restart.
        if (serving := self._serving()) and all_started_after(serving, set_at):
            return False
        return self._latest_boot() not in (None, set_at) and not self.is_after(version)

    def _latest_boot(self) -> float | None:
        if not self._latest:
            try:
                self._latest = [booted_at(self._api, self._kind, self._live)]
            except ApiError:
                self._latest = [created_at(self._live)]
        return self._latest[0]

    def _serving(self) -> list[Worker]:
        if self._workers is None and isinstance(self._kind, HasWorkers):
            self._workers = []
            with suppress(ApiError):
                self._workers = list_workers(self._api, self._live.id)
        return [worker for worker in self._workers or () if worker.may_serve]
