"""Which hub a resource uses and with which token, and what that hub says about one of its repositories."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import NamedTuple

from runpod_iac._api.hub import DEFAULT_ENDPOINT, DeniedError, Hub, HubError, HubFile
from runpod_iac._code.bootstrap.weights_store import is_safe, is_selected, matches
from runpod_iac._code.lock import PinnedWeights
from runpod_iac._deploy.session import Session
from runpod_iac._kinds.field_types.env import PLACEHOLDER
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import Repository
from runpod_iac._kinds.secret import Secret
from runpod_iac._kinds.shared.container import ENV
from runpod_iac._kinds.shared.weights_rules import TOKEN_KEYS
from runpod_iac._redaction import masker
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import Deferred, Ref, Resource, Stack, render

_LARGE_BYTES = 10_000_000
_MAX_LARGE_FILES = 500
_MAX_NAMED = 5
_UNREADABLE_TOKEN = "rpctl cannot read the resource's HF_TOKEN here, so set HF_TOKEN in your shell too."


class Access(NamedTuple):
    endpoint: str
    token: str
    has_unreadable_token: bool
    """The resource has a token that only Runpod knows, or whose variable is not set."""


class Hubs:
    """Looks up repositories. Threads can share one instance."""

    def __init__(self, session: Session, stack: Stack) -> None:
        self._environ = session.environ
        self._stack = stack
        self._masker = masker.current()
        disguise = session.inputs(Needs()).disguise
        # A hub needs the real secret, also with --sandbox.
        self._real = {disguise(secret): secret for secret in stack.secrets.values() if secret} if disguise else {}
        self._stop = threading.Event()
        self._api = session.keyless_api().stopped_by(self._stop)

    def close(self) -> None:
        self._stop.set()
        self._api.close()

    def access_of(self, resource: Resource, inherited: Values) -> Access:
        """The resource's own variables come first, and then the shell's. `inherited` is an `existing` template."""
        values = inherited | resource.values
        own = _first({key: self._text(values.get(ENV + key)) for key in TOKEN_KEYS})
        has_one = any(values.get(ENV + key) or ENV + key in resource.unresolved_paths for key in TOKEN_KEYS)
        token = own or _first(self._environ)
        self._masker.learn([token])
        endpoint = self._text(values.get(ENV + "HF_ENDPOINT")) or self._environ.get("HF_ENDPOINT")
        return Access(endpoint or DEFAULT_ENDPOINT, token, has_one and not own)

    def _text(self, value: object) -> str:
        """The text that a container would get for a variable, or nothing if that cannot be known here."""
        if isinstance(value, Deferred):
            value = render(value.raw, self._secret_at)
        if not isinstance(value, str):
            return ""
        if named := PLACEHOLDER.fullmatch(value.strip()):
            declared = (each for each in self._stack.resources.values() if each.values.get("name") == named[1])
            value = next(filter(None, (self._secret_at(Ref(each.address, "ref")) for each in declared)), "")
        for stand_in, secret in self._real.items():
            value = value.replace(stand_in, secret)
        return value.strip()

    def _secret_at(self, ref: Ref) -> str | None:
        resource = self._stack.resources.get(ref.address)
        is_secret = resource and isinstance(resource.kind, Secret) and ref.attribute == "ref"
        value = resource.values.get("value") if resource and is_secret else None
        return value if isinstance(value, str) else None

    def look_up(self, wanted: Repository, revision: str, access: Access) -> tuple[PinnedWeights, list[str]]:
        """Return the entry for the lock file, and notes. Asking with no token first shows whether one is needed."""
        try:
            return self._look_up(Hub(self._api, access.endpoint), wanted, revision, needs_token=False)
        except DeniedError as denied:
            if not access.token:
                raise HubError(denied.message, _UNREADABLE_TOKEN) if access.has_unreadable_token else denied from None
            hub = Hub(self._api, access.endpoint, access.token)
            return self._look_up(hub, wanted, revision, needs_token=None if denied.is_rate_limit else True)

    def _look_up(
        self, hub: Hub, wanted: Repository, revision: str, *, needs_token: bool | None
    ) -> tuple[PinnedWeights, list[str]]:
        commit = hub.commit(wanted.repo, revision)
        files = _by_size([each for each in commit.files if is_selected(each.name, wanted.include, wanted.exclude)])
        notes = _idle_patterns(wanted, _by_size(commit.files), files)
        if not all(is_safe(each.name) for each in files):
            raise HubError("the hub lists a file whose name leads out of the repository", "Check HF_ENDPOINT.")
        hub.ensure_readable(wanted.repo, commit, files[0].name)
        large = [each for each in files if each.size >= _LARGE_BYTES and each.hash]
        by_hash = {each.hash[:12]: each.size for each in large}
        entry = PinnedWeights(
            wanted.repo,
            wanted.revision,
            wanted.include,
            wanted.exclude,
            commit.id,
            # Two files with one content are stored once.
            size=sum(each.size for each in files) - sum(each.size for each in large) + sum(by_hash.values()),
            needs_token=commit.is_restricted if needs_token is None else needs_token,
            large_files=dict(list(by_hash.items())[:_MAX_LARGE_FILES]),
        )
        return entry, notes


def _first(variables: Mapping[str, str]) -> str:
    return next(filter(None, (variables.get(key, "").strip() for key in TOKEN_KEYS)), "")


def _by_size(files: list[HubFile]) -> list[HubFile]:
    return sorted(files, key=lambda each: (-each.size, each.name))


def _idle_patterns(wanted: Repository, files: list[HubFile], selected: list[HubFile]) -> list[str]:
    """One list often serves many models, so a pattern that matches nothing is a fault only if no weights are left."""
    if not files:
        raise HubError("it has no files", "Check the name and the revision.")
    idle = [each for each in wanted.include if not any(matches(file.name, each) for file in files)]
    named, largest = ", ".join(f'"{each}"' for each in idle), ", ".join(each.name for each in files[:_MAX_NAMED])
    if idle and (not selected or selected[0].size < _LARGE_BYTES <= files[0].size):
        raise HubError(f"in `include`, {named} matches no file", f"Correct it. The largest files are {largest}.")
    if not selected:
        raise HubError("`exclude` leaves no file", f"Correct it. The largest files are {largest}.")
    return [f"In the `include` of {wanted.repo}, {named} matches no file."] if idle else []
