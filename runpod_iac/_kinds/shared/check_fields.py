"""The field `check` of endpoints and pods. `health/` runs the checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.job_input import disguised_json
from runpod_iac._kinds.field_types.scalars import BadValueError, Decimal, Finding, as_text, describe
from runpod_iac._kinds.field_types.values import Duration, Integer, Text, ValueType
from runpod_iac._kinds.schema.fields import Field

_DEFAULT_TIMEOUT = 600


class JobInput(ValueType):
    """Any TOML value, converted to JSON. It is validated as a job's input only when the check is about to run."""

    def parse(self, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {key: self.parse(value) for key, value in raw.items()}
        if isinstance(raw, list):
            return [self.parse(item) for item in raw]
        if isinstance(raw, Decimal) and math.isfinite(float(raw)):
            return float(raw)
        return raw if isinstance(raw, int) else as_text(raw)

    def schema(self) -> Json:
        return {}


CHECK_KEYS = (
    Field("input", JobInput(), "Queue endpoint: the job to send, as a table or JSON text. It must not fail."),
    Field("path", Text(r"\S+", "/ping"), "Load balancer or pod: the path that must answer 200."),
    Field("port", Integer(1, 65535), "Pod: the HTTP port to ask."),
    Field("contains", Text(trim=False), "Text that the reply must hold."),
    Field("timeout", Duration(0.001, wire_unit="ms"), "How long the check may take. Default 10m."),
)


class Checks(ValueType):
    """One check, or a list of them."""

    label = "table or list"
    has_named_parts = True
    is_text = True

    def parse(self, raw: Any) -> Any:
        return [self._parse_one(check) for check in (raw if isinstance(raw, list) else [raw]) if check != {}] or None

    def _parse_one(self, raw: Any) -> Json:
        if not isinstance(raw, dict):
            raise BadValueError(
                f"expected a table, not {describe(raw)}", 'Write { input = { ... } } or { path = "/" }.'
            )
        types = {key.path: key.type for key in CHECK_KEYS}
        for key in raw.keys() - types.keys():
            raise BadValueError(f"unknown key `{key}`", did_you_mean(key, types, f"A check takes {', '.join(types)}."))
        return {"timeout": _DEFAULT_TIMEOUT} | {key: types[key].parse(value) for key, value in raw.items()}

    def stand_in(self, secret: str, disguise: Callable[[str], str]) -> str:
        return disguised_json(secret, disguise) or disguise(secret)

    def schema(self) -> Json:
        properties = {key.path: {"description": key.doc, **key.type.schema()} for key in CHECK_KEYS}
        one = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"anyOf": [one, {"type": "array", "items": one}]}


CHECK = Field("check", Checks(), "What a release must pass, or be rolled back.", local=True)


def validate_checks(checks: list[Json], what: str, *needed: str) -> Iterable[Finding]:
    takes = " and ".join(f"`{key}`" for key in needed)
    for check in checks:
        given = [key for key in ("input", "path", "port") if check.get(key) is not None]
        if unfit := [key for key in given if key not in needed]:
            has, paths = " and ".join(f"`{key}`" for key in unfit), ", ".join(f'"check.{key}"' for key in unfit)
            remedy = f"Remove {has}. If that is inherited, through `extends` or by a stage, write unset = [{paths}]."
            yield Finding("check", f"the check of {what} takes {takes}, and this one has {has}", remedy)
        elif len(given) < len(needed):
            remedy = "Add what is missing. It may also have `contains` and `timeout`."
            yield Finding("check", f"the check of {what} takes {takes}", remedy)
