"""The credentials that rpctl itself is given. They are masked whether or not a command uses them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from runpod_iac._redaction.passwords import Password

_VARIABLES = (
    "RUNPOD_API_KEY",
    "RUNPOD_S3_ACCESS_KEY_ID",
    "RUNPOD_S3_SECRET_ACCESS_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)
_HOLDS_A_URL = re.compile(r"(?i:(https?|all)_proxy)|(RUNPOD|RPCTL|AWS)_\w*(URL|URL_S3|STATE)")
_KEY_IN_FILE = re.compile(r"""api[_-]?key["']?[ \t]*[=:][ \t]*["']*([^\s"',}]+)""", re.IGNORECASE)
_MAX_KEY_FILE_BYTES = 1 << 20


def in_environment(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        if name in _VARIABLES:
            yield value.strip().strip("\"'").removeprefix("Bearer ")
        elif _HOLDS_A_URL.fullmatch(name):
            yield from in_url(value)


def in_url(url: str) -> Iterator[str]:
    """Yield the login in a URL. A malformed URL is accepted, because that is the kind that an error quotes."""
    user_info = url.strip().split("://", 1)[-1].rpartition("@")[0]
    user, has_password, password = user_info.partition(":")
    for text in (user_info, password if has_password else user):
        yield from (text, unquote(text))
    # Without a scheme it may be `git:git@host:repo`, which has no password.
    if "://" in url:
        yield from (Password(password), Password(unquote(password)))


def in_key_file() -> list[str]:
    """Return the key of every profile. The file is not parsed, because an error may quote a damaged file."""
    try:
        path = Path.home() / ".runpod" / "config.toml"
        if not path.is_file():
            return []
        with path.open("rb") as file:
            data = file.read(_MAX_KEY_FILE_BYTES)
    except (OSError, RuntimeError):
        return []
    # The file may be damaged, so it is not decoded strictly. Without zero bytes, UTF-16 reads like UTF-8.
    return _KEY_IN_FILE.findall(data.replace(b"\0", b"").decode(errors="replace"))
