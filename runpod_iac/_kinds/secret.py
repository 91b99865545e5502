from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.env import pasting_mistakes
from runpod_iac._kinds.field_types.scalars import Finding, typed
from runpod_iac._kinds.field_types.values import Text, Values
from runpod_iac._kinds.schema.capabilities import HasAttributes, Provider, UniqueNames, UpdateRules
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.container import SECRET_TOKEN
from runpod_iac._structs import evolve


class SecretValue(Text):
    """Text that is kept exactly as it is given, and never shown."""

    def __init__(self) -> None:
        super().__init__(trim=False)

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterable[Finding]:
        return pasting_mistakes(path, value)


class Secret(UniqueNames, Provider, HasAttributes, UpdateRules):
    """A secret of the account. Its value can be written and never read."""

    name = "secret"
    doc = "A value that Runpod keeps, and puts in place of its `ref` in `env` when a container starts."
    collection = "/v2/account/secrets"
    list_key = "secrets"
    attributes = ("ref",)
    token_prefix = SECRET_TOKEN
    takes_suffix = False
    fields = (
        evolve(NAME, replaces=True, type=Text()),
        Field("value", SecretValue(), "The secret itself.", "value", required=True, readable=False, secret=True),
        Field("description", Text(trim=False), "A note for the console.", "description"),
    )

    def validate(self, values: Values) -> Iterable[Finding]:
        if not re.fullmatch(r"(?!runpod)[a-z_][\w./-]{0,190}", values["name"], re.IGNORECASE | re.ASCII):
            yield Finding(
                "name",
                f'Runpod does not take "{values["name"]}" as the name of a secret',
                "Set `name` to letters, digits and _ . - /, starting with a letter or _ and not with RUNPOD.",
            )

    def provides(self, values: Values) -> Iterable[str]:
        return [f"{SECRET_TOKEN}{values.get('name')}"]

    def name_key(self, name: str) -> str:
        return name.casefold()

    def predict_attribute(self, attribute: str, values: Values) -> str:
        return f"{{{{ RUNPOD_SECRET_{values.get('name', '')} }}}}"

    def read(self, raw: Json) -> Values:
        # The value cannot be read. The time of its last update is used in its place, and shows an outside rotation.
        updated = raw.get("valueLastUpdatedAt")
        return super().read(raw) | {"value": updated if isinstance(updated, int) and updated else typed(updated, str)}

    def is_partial(self, live: Live) -> bool:
        return "value" not in live.values

    def requests(self, paths: Collection[str], values: Values) -> Iterable[Collection[str]]:
        """Runpod does not set both fields atomically. The value cannot be undone, so it is sent alone and last."""
        return [[path] for path in ("description", "value") if path in paths]
