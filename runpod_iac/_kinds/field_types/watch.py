"""The value of `watch`: for how long real jobs judge a release, and how many of them may fail."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import BadValueError, as_number, describe
from runpod_iac._kinds.field_types.values import REFERENCE_SCHEMA, Duration, ValueType

_DEFAULT_SHARE = 0.05
_TIME = Duration(1, 86400)
_KEYS = ("time", "max_failed")
_REMEDY = 'Write watch = "10m", or watch = { time = "10m", max_failed = 0.05 }.'


class WatchRule(ValueType):
    """A duration, a table with `time` and `max_failed`, or false. The canonical form is the table, in seconds."""

    label = "duration or table"
    takes_references = False

    def parse(self, raw: Any) -> Json | None:
        if raw is False or raw in ("false", "", {}):
            return None
        table = raw if isinstance(raw, dict) else {"time": raw}
        for key in sorted(table.keys() - _KEYS):
            raise BadValueError(f"unknown key `{key}`", did_you_mean(key, _KEYS, _REMEDY))
        if "time" not in table:
            raise BadValueError("it has no `time`", _REMEDY)
        share = as_number(table["max_failed"]) if "max_failed" in table else _DEFAULT_SHARE
        if share is None or not 0 <= share < 1:
            message = f"`max_failed` is a share of the jobs, from 0 to below 1, and not {describe(table['max_failed'])}"
            raise BadValueError(message, "For 5%, write 0.05.")
        return {"time": _TIME.parse(table["time"]), "max_failed": share}

    def schema(self) -> Json:
        properties = {
            "time": {"description": "How long to watch.", **_TIME.schema()},
            "max_failed": {
                "description": f"The share of jobs that may fail. Default {_DEFAULT_SHARE}.",
                "anyOf": [{"type": "number", "minimum": 0, "exclusiveMaximum": 1}, REFERENCE_SCHEMA],
            },
        }
        table = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"anyOf": [*_TIME.schema()["anyOf"], table, {"const": False}]}


def show_share(share: float) -> str:
    return f"{share * 100:.3g}%"
