"""The request that a route gets, and the helpers with which it answers."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import httpx
from msgspec import Struct

from runpod_iac._sandbox.account import Account, Json, Row
from runpod_iac._sandbox.catalog import Catalog
from runpod_iac._sandbox.settings import Settings
from runpod_iac._sandbox.shapes import Shape

MAX_BODY_BYTES = 1 << 20


def reply(body: Any, status: int = 200, content_type: str = "application/json") -> httpx.Response:
    content = json.dumps(body, separators=(",", ":")).encode()
    return httpx.Response(status, content=content, headers={"Content-Type": content_type})


class Refusal(Exception):
    """Ends a request with an error in Runpod's format."""

    def __init__(self, status: int, detail: str, errors: list[str] | None = None) -> None:
        super().__init__(detail)
        self.problem: Json = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
        if errors:
            self.problem["errors"] = errors

    def response(self) -> httpx.Response:
        return reply(self.problem, self.problem["status"], "application/problem+json")


def invalid(*errors: str) -> Refusal:
    return Refusal(422, "Request validation failed.", list(errors))


def new_id() -> str:
    # The leading letter keeps an id from ever reading as a number.
    return secrets.choice("ghjkmnpqrstuvwxyz") + secrets.token_hex(7)[:13]


def timestamp(moment: float, precision: str = "microseconds") -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


class ProcessHost(Protocol):
    """What routes need from the host that runs code as local processes. `running/host.py` implements it."""

    def note_secret(self, name: str, value: str) -> None:
        """Remember a secret's value, so that containers can be given it."""

    def is_alive(self, host_id: str) -> bool:
        """Whether the command with this host id still runs."""

    def resident(self) -> str | None:
        """Return the id of a host that stays running between commands, if there is one."""

    def choose(self) -> str:
        """Return the id of the host that should run a new process."""


class Call(Struct):
    """One request, at one instant."""

    request: httpx.Request
    account: Account
    settings: Settings
    catalog: Catalog
    now: float
    from_console: bool
    host: ProcessHost | None = None
    """None if the sandbox does not run code."""
    path: dict[str, str] = {}
    from_pod: bool = False
    """The request carries a pod's own key."""
    volume_folder: Callable[[str], Path] | None = None
    """Returns the folder that holds the files of the volume with this id."""

    @property
    def origin(self) -> str:
        return f"{self.request.url.scheme}://{self.request.url.netloc.decode()}"

    def body(self, shape: Shape, max_bytes: int = MAX_BODY_BYTES) -> Json:
        if len(self.request.content) > max_bytes:
            raise Refusal(413, f"request body is larger than {max_bytes} bytes")
        try:
            body: Json = json.loads(self.request.content, parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            raise Refusal(400, "request body is not valid JSON") from None
        if errors := list(shape(body, "$")):
            raise invalid(*errors)
        return body

    def query(self, name: str) -> str:
        return str(self.request.url.params.get(name, ""))

    def query_list(self, name: str) -> list[str]:
        return [part for value in self.request.url.params.get_list(name) for part in value.split(",") if part]

    def query_integer(self, name: str, default: int, low: int, high: int) -> int:
        given = self.query(name)
        if not given:
            return default
        if not (given.isdecimal() and len(given) < 10 and low <= int(given) <= high):
            raise invalid(f"{name}: want integer, {low} to {high}")
        return int(given)

    def find(self, table: str, row_id: str, noun: str) -> Row:
        if row := self.account.get(table, row_id):
            return row
        raise Refusal(404, f"{noun} not found")

    def new_row(self, **fields: Any) -> Row:
        return {"id": new_id(), "created": self.now, **fields}


class Route(NamedTuple):
    method: str
    """`*` stands for any."""
    pattern: str
    """`{name}` takes one segment, and a final `...` takes the rest."""
    scope: str
    handle: Callable[[Call], httpx.Response]
