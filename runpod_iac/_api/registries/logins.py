"""A login to a registry, and the challenges with which a registry asks for one."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable

from msgspec import Struct

from runpod_iac._structs import HiddenFields

_PART = re.compile(r'([\w.-]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,]*+)))?')


class Login(HiddenFields, Struct, frozen=True):
    username: str
    password: str
    is_refresh_token: bool = False
    """The password is what Docker calls an identity token, which only a token service takes."""

    @property
    def encoded(self) -> str:
        """The login in the form that Basic authentication sends."""
        return base64.b64encode(f"{self.username}:{self.password}".encode(errors="replace")).decode()


def parse_challenges(headers: Iterable[str]) -> dict[str, dict[str, str]]:
    """Return the parameters of each scheme in the WWW-Authenticate headers, with the names in lower case."""
    found: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for part in _PART.finditer(", ".join(headers)):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            parameters = {}
            found.setdefault(name.lower(), parameters)
        else:
            parameters[name.lower()] = bare or re.sub(r"\\(.)", r"\1", quoted or "")
    return found
