"""Checks: asking a new release whether it works."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from runpod_iac._api.balancers import ask
from runpod_iac._api.client import Api, Json
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds.field_types.job_input import disguised_json
from runpod_iac._kinds.field_types.scalars import BadValueError, Decimal, Finding, as_text, describe
from runpod_iac._kinds.field_types.values import Duration, Integer, Text, ValueType, show_duration
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._polling import Poller

_DEFAULT_TIMEOUT = 600
_LONGEST_PAUSE = 10.0
_LONGEST_QUOTE = 300
_MOST_QUOTED_LINES = 20
_MOST_EXCUSED = 90.0


class JobInput(ValueType):
    """Any TOML value, as JSON. Whether a worker would get it is judged only when the check is to run."""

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


class CheckTimeoutError(RpctlError):
    """A check ran out of time before it had an answer that settles it."""


class Patience:
    """The time that one check has, and the pauses between its attempts."""

    def __init__(self, api: Api, check: Json) -> None:
        self._api = api
        self._timeout = check["timeout"]
        self._poller = Poller(api, self._timeout, longest=_LONGEST_PAUSE)
        self._latest = self._poller.deadline + min(_MOST_EXCUSED, api.wait_timeout)

    @property
    def left(self) -> float:
        """The seconds that are left. The last attempt gets one, however late it is."""
        return max(self._poller.left, 1)

    @property
    def for_request(self) -> float:
        return min(self.left, self._api.request_timeout)

    def wait(self, because: str) -> None:
        if not self._poller.wait():
            raise CheckTimeoutError(f"it did not pass within {show_duration(self._timeout)}: {because}")

    def wait_while_paused(self, because: str) -> None:
        """The time starts again, because it is no fault of a release that Runpod is slow to unpause an endpoint."""
        self._poller.deadline = min(self._api.clock.now() + _LONGEST_PAUSE + self._timeout, self._latest)
        self.wait(because)


def check_url(api: Api, base: str, check: Json, *, with_key: bool, is_new: Callable[[], bool] = lambda: True) -> None:
    """Ask until the path answers 200. Nothing is asked until `is_new` says that the old container has gone."""
    patience = Patience(api, check)
    while True:
        if not is_new():
            patience.wait("the old container is still serving")
        elif response := ask(api, url_of_check(base, check), patience.left, patience.wait, with_key=with_key):
            if response.status_code == 200:
                return require_text(api, check, response.text)
            patience.wait(describe_reply(api, check, response))


def url_of_check(base: str, check: Json) -> str:
    return f"{base}/{check['path'].lstrip('/')}"


def describe_reply(api: Api, check: Json, response: httpx.Response) -> str:
    return f"{check['path']} answered {response.status_code} {excerpt(api, response.text)}".strip()


def require_text(api: Api, check: Json, reply: str) -> None:
    if check.get("contains") and check["contains"] not in reply:
        shown = excerpt(api, reply) or "there was no output"
        raise RpctlError(f'the reply does not contain "{check["contains"]}": {shown}')


def excerpt(api: Api, text: str) -> str:
    """The start of a reply, on one line. It is masked first, because a secret that is cut short is hard to find."""
    line = " ".join(api.redact(text[: 100 * _LONGEST_QUOTE]).split())
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."


def excerpt_of_failure(api: Api, text: str) -> str:
    """A traceback keeps its lines. Its end says most, so a long one loses its middle."""
    lines = [line[:_LONGEST_QUOTE].rstrip() for line in api.redact(text).splitlines() if line.strip()]
    if len(lines) < 2:
        return excerpt(api, text)
    return "\n".join(lines if len(lines) <= _MOST_QUOTED_LINES else [lines[0], "...", *lines[2 - _MOST_QUOTED_LINES :]])
