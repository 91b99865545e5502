"""Manages the objects that the probe makes. They cost nothing, have unique names, and are all deleted."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.deleting import delete_own
from runpod_iac._commands.doctor.report import Result, fail, ok, warn
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.kind import Kind, Live, dig
from runpod_iac._polling import Poller
from runpod_iac._wording import counted

T = TypeVar("T")

ENDPOINT, TEMPLATE, REGISTRY, SECRET = FREE_KINDS = tuple(
    KINDS[name] for name in ("endpoint", "template", "registry", "secret")
)
"""These are in the order of deletion, because each kind can use those after it."""

MAX_LAG = 10.0
"""The number of seconds by which a listing or a read may lag behind a write."""

_NAME = re.compile(r"rpctl-probe-[0-9a-f]{10}-[a-z-]+", re.IGNORECASE)
_ATTEMPTS = 3
_BY_HAND = "They cost nothing. Delete them in the Runpod console."


class _Create(Struct):
    """A create request. It is recorded before it is sent, so that the clean-up knows of it whatever happens."""

    kind: Kind
    name: str
    in_doubt: bool = True
    """Whether the request may have made an object whose id is not known."""


class ScratchObjects:
    """Makes, changes and deletes the objects of one probe, and no others."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._uninterruptible_api = api.stopped_by(None)
        self._prefix = f"rpctl-probe-{secrets.token_hex(5)}-"
        self._creates: list[_Create] = []
        self._alive: dict[tuple[Kind, str], Live] = {}
        self._deleted: set[tuple[Kind, str]] = set()
        self._refusal = ""

    def name(self, label: str) -> str:
        return self._prefix + label

    def post(self, kind: Kind, body: Json) -> Live:
        """Send one create. Every create goes through here, so this is where the probe checks that it is free."""
        has_workers = kind is ENDPOINT and (dig(body, "workers.min"), dig(body, "workers.max")) != (0, 0)
        if kind not in FREE_KINDS or has_workers or not body["name"].lower().startswith(self._prefix):
            raise ValueError("the probe only makes what is free, under its own names")
        self.api.sleep(0)  # Raises after an interrupt, so that the clean-up does not look for this object.
        self._creates.append(create := _Create(kind, body["name"]))
        try:
            # Wait for the answer even after a signal, or it would be unknown whether the object exists.
            raw = self._uninterruptible_api.send("POST", kind.collection, body)
        except ApiError as error:
            create.in_doubt = isinstance(error, UnclearError)
            raise
        if not (raw and raw.get("id")):
            raise UnclearError("Runpod's answer names no object")
        create.in_doubt = False
        return self._track(kind, kind.observe(raw))

    def create(self, kind: Kind, body: Json) -> Live:
        """Like `post`, but after an unclear answer it looks for the object, and then sends the request once more."""
        try:
            return self.post(kind, body)
        except UnclearError:
            create = self._creates[-1]
        for _ in Poller(self.api, MAX_LAG):
            for live in self._find_lost(self.api, kind):
                if kind.name_key(live.name) == kind.name_key(create.name):
                    return live
        create.in_doubt = False  # The clean-up still looks for the name, but need not wait for it again.
        # Even a failed create uses up an endpoint's name.
        return self.post(kind, body | {"name": body["name"] + "-again"})

    def read(self, kind: Kind, live: Live) -> Live:
        for _ in Poller(self.api, MAX_LAG):
            if found := kind.get(self.api, live.id):
                return found
        raise ApiError(f"Runpod does not find the {kind.name} that it has just made")

    def patch(self, kind: Kind, live: Live, body: Json) -> Live:
        """Send a request that rpctl itself would not, and return the result."""
        raw = self.retrying(lambda: self.api.send("PATCH", item_path(kind.collection, live.id), body))
        after = kind.observe(raw) if raw and raw.get("id") else None
        return after if after and not kind.is_partial(after) else self.read(kind, live)

    def retrying(self, send: Callable[[], T]) -> T:
        """Send an update again after an unclear answer, as an apply does."""
        poller = Poller(self.api)
        while poller.turns < _ATTEMPTS - 1:
            with suppress(UnclearError):
                return send()
            poller.wait()
        return send()

    def delete(self, kind: Kind, live: Live) -> None:
        delete_own(self._uninterruptible_api, Address.of(kind.name, "probe"), self._alive[kind, live.id])
        del self._alive[kind, live.id]
        self._deleted.add((kind, live.id))

    def refusal_of(self, kind: Kind, body: Json) -> ApiError | None:
        """Send a create, and return the error if Runpod refuses it. If it makes an object, delete that at once."""
        try:
            created = self.post(kind, body)
        except ApiError as error:
            if error.status in (None, 401, 403, 429):
                raise
            return error
        with suppress(ApiError):
            self.delete(kind, created)
        return None

    def _track(self, kind: Kind, live: Live) -> Live:
        self._alive[kind, live.id] = live
        return live

    def _find_lost(self, api: Api, kind: Kind) -> list[Live]:
        """Track the listed objects whose name this run sent, but whose id it never learnt."""
        found = []
        for live in kind.list(api):
            if (kind, live.id) in self._alive or (kind, live.id) in self._deleted:
                continue
            name = kind.name_key(live.name)
            if creates := [each for each in self._creates if each.kind is kind and kind.name_key(each.name) == name]:
                max(creates, key=lambda create: create.in_doubt).in_doubt = False
                found.append(self._track(kind, live))
        return found

    def clean_up(self) -> None:
        """Delete the known objects first, as a cancelled CI job has only seconds. Then look for unknown ones."""
        for is_last in Poller(self._uninterruptible_api, MAX_LAG):
            self._delete_known()
            is_listed = True
            for kind in dict.fromkeys(create.kind for create in self._creates):
                try:
                    self._find_lost(self._uninterruptible_api, kind)
                except ApiError as error:
                    is_listed &= not isinstance(error, UnclearError)
            self._delete_known()
            if is_listed and (is_last or not any(create.in_doubt for create in self._creates)):
                for create in self._creates:
                    create.in_doubt = False
                if not self._alive:
                    return

    def _delete_known(self) -> None:
        for (kind, _), live in sorted(self._alive.items(), key=lambda item: FREE_KINDS.index(item[0][0])):
            try:
                self.delete(kind, live)
            except RpctlError as error:
                self._refusal = error.message

    def outcome(self) -> Result:
        left = [f"{kind.name} {live.name} ({live.id})" for (kind, _), live in self._alive.items()]
        left += [f"perhaps {create.kind.name} {create.name}" for create in self._creates if create.in_doubt]
        if left:
            cause = f" Runpod said: {self._refusal}" if self._refusal else ""
            return fail(f"The probe left these behind: {', '.join(left)}.{cause}", _BY_HAND)
        return ok(f"The probe made {counted(len(self._deleted), 'object')}, and none is left.")


def check_leftovers(objects: Mapping[Kind, list[Live]]) -> Iterator[Result]:
    """Name leftovers but do not delete them, because they may belong to a probe that is running elsewhere."""
    left = [
        f"{kind.name} {live.name} ({live.id})"
        for kind in FREE_KINDS
        for live in objects.get(kind, [])
        if _NAME.fullmatch(kind.name_key(live.name))
    ]
    if left:
        yield warn(f"A probe that was killed, or is still running, made these: {', '.join(left)}.", _BY_HAND)
