"""Asks registries for digests, in parallel and once for each image, with the logins of its resources."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._api.registries.docker_config import DockerConfig
from runpod_iac._api.registries.logins import Login
from runpod_iac._api.registries.manifests import resolve_digest
from runpod_iac._api.registries.repository import DeniedError, RateLimitedError, RegistryError, Repository, is_loopback
from runpod_iac._deploy.pins.images import PinnedImage
from runpod_iac._deploy.session import Session
from runpod_iac._kinds.field_types.images import Pin, Reference
from runpod_iac._kinds.schema.capabilities import HoldsLogin
from runpod_iac._plan.notes import Remarks
from runpod_iac._redaction import masker
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import Resource
from runpod_iac._threads import ThreadPool

_NEEDS_A_CREDENTIAL = (
    "Its image was found only with Docker's login. Runpod cannot pull it unless a `registry` is linked."
)


class _Lookup(NamedTuple):
    digest: str = ""
    error: RegistryError | None = None
    note: str = ""


def ask_registries(session: Session, wanted: Sequence[PinnedImage], remarks: Remarks) -> dict[Address, Pin]:
    """Return a pin for each image. An image that cannot be pinned is reported to `remarks`."""
    users: dict[Reference, list[PinnedImage]] = defaultdict(list)
    for each in wanted:
        users[each.reference].append(each)
    if not users:
        return {}
    client = _RegistryClient(session, is_traced=not any(each.is_secret for each in wanted))
    with closing(client), ThreadPool(session.settings.parallelism) as pool:
        answers = list(pool.map(client.look_up, users.values()))
    pins = {}
    for group, answer in zip(users.values(), answers, strict=True):
        for each in group:
            if answer.error:
                what = f"its `{each.path}`" if each.is_secret else each.image
                remarks.refuse(
                    each.resource, each.path, f"cannot pin {what}: {answer.error.message}", answer.error.remedy
                )
                continue
            pins[each.resource.address] = each.pin(answer.digest)
            if answer.note:
                remarks.notes.add(answer.note, each.resource.address)
            if each.is_secret:
                # Without its tag, the masker might not recognise the image as a secret.
                masker.current().learn([Pin(answer.digest).applied_to(each.image)])
    return pins


class _RegistryClient:
    """Looks up digests. Threads can share one client."""

    def __init__(self, session: Session, *, is_traced: bool) -> None:
        settings = session.settings
        self._session = session
        self._masker = masker.current()
        self._docker = DockerConfig(session.environ, settings.request_timeout)
        self._disguise = session.inputs(Needs()).disguise
        self._stop = threading.Event()
        self._api = session.keyless_api(is_traced=is_traced).stopped_by(self._stop)

    def close(self) -> None:
        self._stop.set()
        self._api.close()

    def look_up(self, users: Sequence[PinnedImage]) -> _Lookup:
        """Look up the one image that all of `users` name."""
        reference = users[0].reference
        if reference.digest and all(each.was_applied(reference.digest) for each in users):
            return _Lookup(reference.digest)
        if self._session.settings.sandbox and not is_loopback(str(reference.host)):
            return _simulated(reference)
        has_credential = any(each.kind.has_credential(each.values) for each in users)
        own = list(dict.fromkeys(filter(None, map(self._linked_login, users))))
        # The literal of `${env.X:-literal}` may only be there so that the stack loads without its secrets.
        has_password = bool(own) and not any(linked.fallback_paths for linked in map(_linked, users) if linked)
        others = () if has_password else self._other_logins(str(reference.host), has_credential=has_credential)
        refusals: list[RegistryError] = []
        for login in chain(own, others):
            try:
                digest = self._digest(users, login)
            except (DeniedError, RateLimitedError) as error:
                refusals.append(error)
            except RegistryError as error:
                return _Lookup(error=error)
            else:
                is_private = any(isinstance(each, DeniedError) for each in refusals) and not has_credential
                return _Lookup(digest, note=_NEEDS_A_CREDENTIAL if is_private else "")
        if limited := next((each for each in refusals if isinstance(each, RateLimitedError)), None):
            return _Lookup(error=limited)
        # The attempt that had a login says the most.
        message = refusals[0 if has_credential else -1].message
        return _Lookup(error=RegistryError(message, self._remedy(str(reference.host), has_password, has_credential)))

    def _digest(self, users: Sequence[PinnedImage], login: Login | None) -> str:
        host, path, tag, digest = users[0].reference
        repository = Repository(self._api, str(host), path, login, self._masker.learn)
        return resolve_digest(
            repository, digest or str(tag), lambda found: all(each.was_applied(found) for each in users)
        )

    def _other_logins(self, host: str, *, has_credential: bool) -> Iterator[Login | None]:
        """Yield the logins to try if the stack has no password, starting with the way that Runpod would pull."""
        if not has_credential:
            yield None
        if login := self._docker.login(host):
            yield login
        if has_credential:
            yield None

    def _linked_login(self, wanted: PinnedImage) -> Login | None:
        if not ((linked := _linked(wanted)) and isinstance(linked.kind, HoldsLogin)):
            return None
        username, password = (self._real_value(wanted, linked, path) for path in linked.kind.login_paths)
        return Login(username, password) if username and password else None

    def _real_value(self, wanted: PinnedImage, linked: Resource, path: str) -> str | None:
        """Return a login field, or None if it is unknown. A registry needs the real secret, also with --sandbox."""
        if not isinstance(value := linked.values.get(path), str) or path in linked.unresolved_paths:
            return None
        for source in linked.secret_paths.get(path, ()):
            if self._disguise and (secret := wanted.context.stack.secrets.get(source)):
                value = value.replace(self._disguise(secret), secret)
        return value.strip()

    def _remedy(self, host: str, has_password: bool, has_credential: bool) -> str:
        if has_password:
            return "Check that the image was pushed under this name, and the user and password of its `registry`."
        if has_credential:
            remedy = (
                f"The stack has no password for it, so rpctl uses Docker's own config. Run `docker login {host}`, "
                "or set DOCKER_CONFIG to a folder whose config.json has a login."
            )
        else:
            remedy = (
                "Check that the image was pushed under this name. If it is private, link a `registry` that has the "
                f"password, or run `docker login {host}` so that Docker's own config has it."
            )
        return " ".join(filter(None, [remedy, self._docker.problem(host)]))


def _linked(wanted: PinnedImage) -> Resource | None:
    addresses = wanted.resource.links.get(wanted.kind.credential_field.path)
    return wanted.context.stack.resources.get(addresses[0]) if addresses else None


def _simulated(reference: Reference) -> _Lookup:
    from runpod_iac._sandbox.images import made_up_digest

    if not (digest := made_up_digest(str(reference))):
        return _Lookup(error=RegistryError("the sandbox has no image with `missing` in its name", "Name another."))
    if reference.digest:
        return _Lookup(reference.digest)
    return _Lookup(digest, note="The sandbox asks no registry outside this machine, so the digest is made up.")
