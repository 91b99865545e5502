"""Checks: asking a new release whether it works."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import Queue, has_ended, job_error, workers
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds.base import Finding, Live
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.values import (
    BadValueError,
    Decimal,
    Duration,
    Integer,
    Text,
    ValueType,
    as_text,
    describe,
    show_duration,
)

_DEFAULT_TIMEOUT = 600
_LONGEST_PAUSE = 10.0
_LONGEST_QUOTE = 300


class JobInput(ValueType):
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
    Field("input", JobInput(), "Queue endpoint: the job to send. It must complete with no error."),
    Field("path", Text(r"\S+", "/ping"), "Load balancer or pod: the path that must answer 200."),
    Field("port", Integer(1, 65535), "Pod: the HTTP port to ask."),
    Field("contains", Text(trim=False), "Text that the reply must hold."),
    Field("timeout", Duration(0.001, wire_unit="ms"), "How long the check may take. Default 10m."),
)


class Checks(ValueType):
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

    def schema(self) -> Json:
        properties = {key.path: {"description": key.doc, **key.type.schema()} for key in CHECK_KEYS}
        one = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"anyOf": [one, {"type": "array", "items": one}]}


CHECK = Field("check", Checks(), "What a release must pass, or be rolled back.", local=True)


def validate_checks(checks: list[Json], what: str, *needed: str) -> Iterable[Finding]:
    for check in checks:
        if {key for key in ("input", "path", "port") if check.get(key) is not None} != set(needed):
            keys = " and ".join(f"`{key}`" for key in needed)
            yield Finding("check", f"the check of {what} takes {keys}", "Beside that, only `contains` and `timeout`.")


class _Patience:
    def __init__(self, api: Api, check: Json) -> None:
        self._api = api
        self._timeout = check["timeout"]
        self._deadline = api.clock.now() + self._timeout
        self._pause = 0.5

    @property
    def left(self) -> float:
        return float(self._deadline - self._api.clock.now())

    def wait(self, because: str) -> None:
        if self.left <= 0:
            raise RpctlError(f"it did not pass within {show_duration(self._timeout)}: {because}")
        self._api.sleep(min(self._pause, self.left))
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)


class Release:
    """Tells an answer of the new release from one of a warm worker that still runs the old."""

    def __init__(self, api: Api, live: Live, before: Live | None) -> None:
        self._api = api
        self._id = live.id if before else None

    def staleness(self) -> dict[str, bool]:
        return {w["id"]: bool(w.get("isStale")) for w in workers(self._api, self._id)} if self._id else {}

    def answered(self, worker_id: str | None, earlier: dict[str, bool]) -> bool:
        # A stale worker may answer and then leave the list, so the list from before the request counts too.
        stale = self.staleness() | {id: True for id, was_stale in earlier.items() if was_stale}
        return not stale[worker_id] if worker_id and worker_id in stale else not any(stale.values())


_ONLY_STALE = "only workers of the old release answered"


def check_queue(api: Api, live: Live, release: Release, check: Json) -> None:
    queue, patience = Queue(api, live.raw), _Patience(api, check)
    while True:
        earlier = release.staleness()
        try:
            job = queue.submit(check["input"])
        except ApiError as error:
            # The job host can learn of a new endpoint later than the API does.
            if not isinstance(error, UnclearError) and error.status != 404:
                raise
            patience.wait(error.message)
            continue
        job = _outcome(queue, job, patience)
        if release.answered(job.get("workerId"), earlier):
            if failure := job_error(job):
                raise RpctlError(f"the job failed: {_quote(api, failure)}")
            output = job.get("output")
            _require_text(api, check, output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
            return
        patience.wait(_ONLY_STALE)


def _outcome(queue: Queue, job: Json, patience: _Patience) -> Json:
    job_id = job.get("id", "")
    try:
        while not has_ended(job):
            patience.wait(f"the job is still {job.get('status')}")
            with suppress(UnclearError):
                job = queue.status(job_id)
    except RpctlError:
        queue.cancel(job_id)
        raise
    return job


def check_url(api: Api, base: str, check: Json, *, with_key: bool, is_new: Callable[[], bool] = lambda: True) -> None:
    url, patience = f"{base}/{check['path'].lstrip('/')}", _Patience(api, check)
    while True:
        if not is_new():
            patience.wait("workers of the old release are still serving")
            continue
        try:
            timeout = max(min(api.request_timeout, patience.left), 1)
            with api.exchange("GET", url, with_key=with_key, timeout=timeout) as response:
                response.read()
        except UnclearError as error:
            patience.wait(error.message)
            continue
        if response.status_code == 200:
            return _require_text(api, check, response.text)
        answer = f"{check['path']} answered {response.status_code} {_quote(api, response.text)}".strip()
        if with_key and response.status_code in (401, 403):
            raise RpctlError(answer, "Calling an endpoint is a permission of its own: grant it to the API key.")
        patience.wait(answer)


def _require_text(api: Api, check: Json, reply: str) -> None:
    if check.get("contains") and check["contains"] not in reply:
        raise RpctlError(f'the reply does not contain "{api.redact(check["contains"])}": {_quote(api, reply)}')


def _quote(api: Api, text: str) -> str:
    line = " ".join(api.redact(text).split())
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."
