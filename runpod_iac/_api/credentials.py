"""Finding the API key and the origin to send it to."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._structs import HiddenFields
from runpod_iac._text import decode

DEFAULT_ORIGIN = "https://api.runpod.io"
KEY_VARIABLE = "RUNPOD_API_KEY"
ORIGIN_VARIABLE = "RUNPOD_API_BASE_URL"

# Quotes stay in a value that was set by `docker run --env-file` or by `set` on Windows.
_SURROUNDING_CHARACTERS = " \t\r\n\xa0\ufeff\u200b\"'`\u2018\u2019\u201c\u201d"
_BEFORE_KEY = re.compile(r"(export +)?(RUNPOD_API_KEY|api_?key) *[=:]|(authorization: *)?bearer\s", re.IGNORECASE)
_NOT_KEYS = (
    (r"\A(\$|%\w+%\Z|\{\{|op://)", "is a reference that nothing has replaced with its value"),
    (r"\A<.*>\Z", "is a placeholder"),
    (r"\*\*\*|\.\.\.|[\u2026\u2022]", "is shortened or masked, as the console shows a key after the first time"),
    (r"[\r\n]", "has more than one line"),
    (r"\s", "has a space in it"),
    (r"[^!-~]", "holds characters that no key has"),
)
_SIMILAR_VARIABLES = ("RUNPOD_KEY", "RUNPOD_APIKEY", "RUNPOD_TOKEN", "RUNPOD_API_TOKEN")
_OLD_FILES = {"~/.runpod.yaml": "runpodctl", "~/.config/runpod/credentials.toml": "Flash"}
_OTHER_SERVICES = {"api.runpod.ai": "the host that takes jobs", "rest.runpod.io": "the host of REST v1"}
_MAX_DOTENV_BYTES = 1 << 20


class ApiKey(HiddenFields, Struct, frozen=True):
    """An API key, and a description of where it was found."""

    value: str
    source: str
    file: Path | None = None


def find_key(environ: Mapping[str, str], profile: str | None) -> str:
    return locate_key(environ, profile).value


def locate_key(environ: Mapping[str, str], profile: str | None) -> ApiKey:
    """Find the key. A named profile wins over the variable, which may belong to another account."""
    if not profile and (key := bare_key(environ.get(KEY_VARIABLE, ""))):
        return ApiKey(checked_key(key, f"The API key in {KEY_VARIABLE}"), KEY_VARIABLE)
    from runpod_iac._api.key_file import KeyFile

    file = KeyFile()
    if found := file.key(profile):
        written, place = found
        return ApiKey(checked_key(written, f"The API key in {place}"), place, file.path)
    raise RpctlError(
        f"No Runpod API key was found.{_hint_about_other_keys(environ)}",
        f"Run {advice.quoted('login')}, or set {KEY_VARIABLE}. To try rpctl without an account, add --sandbox.",
    )


def bare_key(text: str) -> str:
    """Remove what gets copied along with a key: quotes, `Bearer `, or the name that it was assigned to."""
    key = text.strip().strip(_SURROUNDING_CHARACTERS)
    while prefix := _BEFORE_KEY.match(key):
        key = key[prefix.end() :].strip(_SURROUNDING_CHARACTERS)
    return key


def checked_key(text: str, subject: str) -> str:
    """Return the bare key, or raise an error that starts with `subject` and never quotes the text."""
    key = bare_key(text)
    fault = next((fault for pattern, fault in _NOT_KEYS if re.search(pattern, key)), None) if key else "is empty"
    if fault:
        raise RpctlError(f"{subject} {fault}.", "Give the key itself, as the console showed it when it was made.")
    return key


def why_rejected(key: str) -> str:
    """Explain why Runpod refused a key, if the key's form shows the reason."""
    if key.startswith(("rps_", "user_")):
        return "It looks like half of a key pair for Runpod's S3 API. An API key starts with rpa_."
    return "" if key.startswith("rpa_") else "An API key starts with rpa_, and this one does not."


def key_in_dotenv() -> str:
    """The key in ./.env. Flash reads that file by itself, and rpctl only when --env-file names it."""
    try:
        if not os.path.isfile(".env"):
            return ""
        with open(".env", "rb") as file:
            text = decode(file.read(_MAX_DOTENV_BYTES))
    except (OSError, ValueError):
        return ""
    values = re.findall(rf"^[ \t]*(?:export +)?{KEY_VARIABLE} *= *([^\s#]*)", text, re.MULTILINE)
    return bare_key(values[-1]) if values else ""


def _hint_about_other_keys(environ: Mapping[str, str]) -> str:
    """Return a hint if there is a key in a place where rpctl does not look."""
    if key_in_dotenv():
        return " The file .env has one, which is read only with --env-file .env."
    if name := next((name for name in _SIMILAR_VARIABLES if environ.get(name)), None):
        return f" {name} is set, but the variable's name is {KEY_VARIABLE}."
    if path := next((path for path in _OLD_FILES if os.path.isfile(os.path.expanduser(path))), None):
        return f" {path} is the file of an old {_OLD_FILES[path]}, and is not read."
    return ""


def find_origin(environ: Mapping[str, str]) -> str:
    origin = (
        environ.get(ORIGIN_VARIABLE, "").strip(_SURROUNDING_CHARACTERS).rstrip("/").removesuffix("/v2")
        or DEFAULT_ORIGIN
    )
    if fault := _fault_of_origin(origin):
        raise RpctlError(f"{ORIGIN_VARIABLE} {fault}.", f"Set it to an origin such as {DEFAULT_ORIGIN}, or unset it.")
    return origin


def _fault_of_origin(origin: str) -> str:
    """Explain why the origin is invalid. It is never quoted, because a GraphQL address may end in `?api_key=`."""
    if not may_carry_key(origin):
        return "must be an https:// origin, or http:// on loopback, with no user name"
    parts = urlsplit(origin)
    if parts.path.endswith("/graphql"):
        return "is the address of the GraphQL API, and rpctl uses REST v2"
    if service := _OTHER_SERVICES.get(parts.hostname or ""):
        return f"names {service}, and rpctl needs that of REST v2"
    if "?" in origin or "#" in origin:
        return "has a query or a fragment"
    if parts.path and parts.hostname == urlsplit(DEFAULT_ORIGIN).hostname:
        return "has a path, which rpctl adds by itself"
    return ""


def may_carry_key(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.username or parts.port == 0 or not url.isprintable():
            return False
        if parts.scheme != "http":
            return parts.scheme == "https"
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False
