from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from attrs import evolve

from runpod_iac._api.client import Json
from runpod_iac._kinds.base import Finding, Live
from runpod_iac._kinds.capabilities import HasAttributes, Provider, UniqueNames, UpdateRules
from runpod_iac._kinds.container import SECRET_TOKEN
from runpod_iac._kinds.fields import NAME, Field
from runpod_iac._kinds.values import Text, Values


class Secret(UniqueNames, Provider, HasAttributes, UpdateRules):
    name = "secret"
    doc = "A value that Runpod keeps, and puts in place of its `ref` in `env` when a container starts."
    collection = "/v2/account/secrets"
    list_key = "secrets"
    attributes = ("ref",)
    token_prefix = SECRET_TOKEN
    takes_suffix = False
    fields = (
        evolve(NAME, replaces=True, type=Text()),
        Field("value", Text(trim=False), "The secret itself.", "value", required=True, readable=False, secret=True),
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

    def foresee(self, attribute: str, values: Values) -> str:
        return f"{{{{ RUNPOD_SECRET_{values['name']} }}}}"

    def read(self, raw: Json) -> Values:
        # The value cannot be read. The time it was last set stands for it, and shows a rotation from outside.
        return super().read(raw) | {"value": raw.get("valueLastUpdatedAt") or None}

    def is_partial(self, live: Live) -> bool:
        return "value" not in live.values

    def requests(self, paths: Collection[str], values: Values) -> Iterable[Collection[str]]:
        """Runpod does not set the two atomically, so the one that cannot be undone goes alone, and last."""
        return [[path] for path in ("description", "value") if path in paths]
