"""The value of an endpoint's `scaling`."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import BadValueError, as_number, tidy, wire_number
from runpod_iac._kinds.field_types.values import REFERENCE_SCHEMA, Duration, Integer, ValueType, parse_duration


class Scaling(ValueType):
    """When an endpoint adds workers: a table with exactly one of two keys."""

    label = "table"
    _REMEDY = "Write { queue_delay = 4 } (seconds, 0.5 or more) or { request_count = 1 }."

    def parse(self, raw: Any) -> Any:
        if raw == {}:
            return None
        if not isinstance(raw, dict) or len(raw) != 1:
            raise BadValueError("expected one of `queue_delay` and `request_count`", self._REMEDY)
        ((signal, amount),) = raw.items()
        if signal == "request_count":
            return {signal: Integer(1).parse(amount)}
        if signal != "queue_delay":
            raise BadValueError(
                f"unknown key `{signal}`", did_you_mean(signal, ["queue_delay", "request_count"], self._REMEDY)
            )
        seconds = as_number(amount)
        if (seconds := parse_duration(amount) if seconds is None else seconds) < 0.5:
            raise BadValueError(f"a queue delay of {seconds} is too short", self._REMEDY)
        return {signal: seconds}

    def schema(self) -> Json:
        properties = {
            "queue_delay": {
                "description": "Add a worker when a job has waited this many seconds.",
                "anyOf": [{"type": "number", "minimum": 0.5}, Duration().schema(), REFERENCE_SCHEMA],
            },
            "request_count": {"description": "Add a worker for every this many requests.", **Integer(1).schema()},
        }
        return {"type": "object", "properties": properties, "additionalProperties": False, "maxProperties": 1}

    def from_wire(self, value: Any) -> Any:
        if isinstance(value, dict) and value.get("type") == "REQUEST_COUNT":
            return {"request_count": wire_number(value.get("requestCount")) or 1}
        return {"queue_delay": wire_number(value.get("queueDelay")) or 4} if value else None

    def to_wire(self, value: Any) -> Json:
        if "request_count" in value:
            return {"type": "REQUEST_COUNT", "requestCount": value["request_count"]}
        return {"type": "QUEUE_DELAY", "queueDelay": value["queue_delay"]}

    def live_form(self, value: Any) -> Any:
        # Runpod keeps the delay as a 32-bit float.
        return {signal: tidy(round(amount, 3)) for signal, amount in value.items()}
