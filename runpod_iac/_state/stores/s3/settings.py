"""Reading the client's settings from an `s3://` URL and the AWS_* variables, refusing malformed or unsafe ones."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from runpod_iac._errors import StateError

_URL = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]*)(?P<prefix>(?:/(?!\.\.?(?:/|$))[\w.=+@-]+)*)/*")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# A source is used only if all its variables are set. With some missing, obstore would ask the instance metadata
# address.
_ROLE_SOURCES = (
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


@dataclass(frozen=True)
class Keys:
    """Credentials that were given directly."""

    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(repr=False)


@dataclass(frozen=True)
class Settings:
    """Where the store is and how to sign in to it. Without `keys`, a role supplies the credentials."""

    endpoint: str
    region: str
    keys: Keys | None
    role_options: dict[str, str]


def split_url(url: str) -> tuple[str, str]:
    """The bucket, and the prefix with a trailing slash unless it is empty."""
    match = _URL.fullmatch(url)
    if not match:
        shown = "" if re.search(r"[@?]", url) else f" {url!r}"  # Those may set off a password or a signature.
        raise StateError(
            f"The state location{shown} is not a valid S3 URL.",
            "Write it as `s3://bucket/prefix`. Credentials and the endpoint go in AWS_* variables.",
        )
    return match["bucket"], f"{match['prefix']}/".lstrip("/")


def read_settings(environ: Mapping[str, str]) -> Settings:
    # CI passes a secret that is not set as an empty variable, and a pasted one often ends in a newline.
    variables = {name: value.strip() for name, value in environ.items() if name.startswith("AWS_") and value.strip()}
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"
    if not re.fullmatch(r"[A-Za-z0-9_-]+", region):
        raise StateError("AWS_REGION (or AWS_DEFAULT_REGION) is not a region's name.", "Set one such as `eu-west-1`.")
    endpoint = _endpoint(variables, region)
    keys = _keys(variables)
    return Settings(endpoint, region, keys, {} if keys else _role_options(variables))


def _endpoint(variables: Mapping[str, str], region: str) -> str:
    name = next((name for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") if name in variables), None)
    if name is None:
        return f"https://s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    endpoint = variables[name].rstrip("/")
    try:
        parts = urlsplit(endpoint)
        well_formed = parts.port != 0 and re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", endpoint, re.ASCII)
    except ValueError:
        well_formed = False
    if not well_formed or not parts.hostname:
        raise StateError(f"{name} is not a valid URL.", "Write it as `https://HOST[:PORT]`, with no user or password.")
    if parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise StateError(
            f"{name} is plain HTTP to {parts.hostname}, where anyone on the way could alter the state.",
            "Use `https://`. Plain HTTP is allowed on loopback only.",
        )
    return endpoint


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _keys(variables: Mapping[str, str]) -> Keys | None:
    missing = [name for name in _KEYS if name not in variables]
    if len(missing) == len(_KEYS):
        return None
    if missing:
        raise StateError(f"{missing[0]} is not set, so the S3 credentials are incomplete.", f"Set {missing[0]} too.")
    for name in (*_KEYS, "AWS_SESSION_TOKEN"):
        if not re.fullmatch(r"[ -~]*", variables.get(name, "")):
            raise StateError(f"{name} holds a line break or a character outside ASCII.", "Copy its value again.")
    return Keys(variables[_KEYS[0]], variables[_KEYS[1]], variables.get("AWS_SESSION_TOKEN"))


def _role_options(variables: Mapping[str, str]) -> dict[str, str]:
    for names in _ROLE_SOURCES:
        if all(name in variables for name in names):
            given = [name for name in (*names, "AWS_ROLE_SESSION_NAME") if name in variables]
            return {name.removeprefix("AWS_").lower(): variables[name] for name in given}
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false":
        return {}
    raise StateError(
        "There are no credentials for the S3 state.",
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a profile or SSO, run "
        '`eval "$(aws configure export-credentials --format env)"`. '
        "To use an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false.",
    )
