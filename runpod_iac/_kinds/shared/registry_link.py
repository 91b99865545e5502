"""Taking the registry credential off a template, an endpoint or a pod."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._polling import Poller

_REGISTRY = "registry"
_BAD_VALUE = (400, 404, 422)
_CONFLICT_SECONDS = 20


class ClearsRegistry(Kind):
    """A kind whose update can remove `registry`, whether Runpod wants null or an empty string for that.

    Runpod documents null for pods. A template ignores null and takes the empty string. Nothing is known of endpoints.
    """

    no_registry: ClassVar[tuple[str | None, str | None]] = ("", None)
    """The two ways to say that there is no credential, with the likelier one first."""

    def update(self, api: Api, live: Live, values: Values, paths: Collection[str]) -> Json | None:
        if _REGISTRY not in paths or values.get(_REGISTRY):
            return super().update(api, live, values, paths)
        path, body = item_path(self.collection, live.id), self.body(values, paths, live)
        likelier, other = self.no_registry
        try:
            answer = api.send("PATCH", path, body | {_REGISTRY: likelier})
        except ApiError as first:
            if first.status not in _BAD_VALUE:
                raise
            try:
                return api.send("PATCH", path, body | {_REGISTRY: other})
            except ApiError as second:
                if second.status not in _BAD_VALUE or second.message == first.message:
                    raise
                # One of the two errors may only be about the null or the empty string, so both are shown.
                raise ApiError(f"{first.message}; and then: {second.message}", status=second.status) from None
        return self._finish(api.stopped_by(None), live.id, answer, other)

    def _finish(self, api: Api, id: str, answer: Json | None, other: str | None) -> Json | None:
        """Send the other empty value if Runpod ignored the first.

        This never raises, because the rest of the update has happened. The caller notices if the credential is still
        set.
        """
        if answer and _REGISTRY in answer and not answer[_REGISTRY]:
            return answer
        with suppress(RpctlError):
            for _ in Poller(api, _CONFLICT_SECONDS):
                if not ((now := self.get(api, id)) and now.values.get(_REGISTRY)):
                    break
                try:
                    return api.send("PATCH", item_path(self.collection, id), {_REGISTRY: other})
                except ApiError as error:
                    if error.status != 409 and not isinstance(error, UnclearError):
                        raise
        return None
