from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.field_types.env import pasting_mistakes
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Text, Values
from runpod_iac._kinds.schema.capabilities import HoldsLogin, UniqueNames
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._structs import evolve


class Login(Text):
    """A user name or a password, without the spaces around it."""

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterable[Finding]:
        return pasting_mistakes(path, value) if is_secret else ()


class Registry(UniqueNames, HoldsLogin):
    """A registry credential. Runpod never shows its user or password again, and changes them only together."""

    name = "registry"
    doc = "A credential for a private container registry."
    collection = "/v2/registries"
    list_key = "registries"
    login_paths = ("username", "password")
    fields = (
        evolve(NAME, replaces=True),
        Field("username", Login(), "The user to log in as.", "username", required=True, readable=False),
        Field("password", Login(), "Its password or token.", "password", required=True, readable=False, secret=True),
    )

    def validate(self, values: Values) -> Iterable[Finding]:
        for path, most in (("name", 191), ("username", 191), ("password", 16_384)):
            if len(values.get(path, "")) > most:
                yield Finding(path, f"`{path}` is longer than the {most:,} characters that Runpod takes", "Shorten it.")

    def update(self, api: Api, live: Live, values: Values, paths: Collection[str]) -> Json | None:
        try:
            return super().update(api, live, values, self.login_paths)
        except ApiError as error:
            if error.status in (404, 405):
                raise ApiError(
                    "Runpod does not offer changing a credential in place",
                    "Give it another `name`: it is then replaced, and its users are repointed.",
                    405,
                ) from None
            raise
