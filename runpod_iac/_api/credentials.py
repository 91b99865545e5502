"""Finding the API key and the origin to send it to."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import tomli

from runpod_iac._errors import RpctlError, did_you_mean

DEFAULT_ORIGIN = "https://api.runpod.io"


def find_key(environ: Mapping[str, str], profile: str | None) -> str:
    """A profile that was asked for by name wins: the variable may well belong to another account."""
    key = ("" if profile else environ.get("RUNPOD_API_KEY", "").strip()) or _from_config_file(profile)
    if not key:
        raise RpctlError(
            "No Runpod API key was found.",
            "Set RUNPOD_API_KEY or put it in ~/.runpod/config.toml. To try rpctl without an account, add --sandbox.",
        )
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise RpctlError("The Runpod API key holds characters that no key has.", "Copy it again from the console.")
    return key


def _from_config_file(profile: str | None) -> str:
    path = Path.home() / ".runpod" / "config.toml"
    try:
        config = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        config = {}
    except (OSError, ValueError) as error:
        raise RpctlError(f"Couldn't read {path}: {error}", "Mend the file, or set RUNPOD_API_KEY.") from None
    profiles = {name: table for name, table in config.items() if isinstance(table, dict)}
    if profile and profile not in profiles:
        raise RpctlError(
            f"{path} has no profile `{profile}`.",
            did_you_mean(profile, profiles, f"Add a [{profile}] table with an api_key."),
        )
    table = profiles.get(profile or "default")
    return str(config.get("apikey", "") if table is None else table.get("api_key", "")).strip()


def find_origin(environ: Mapping[str, str]) -> str:
    origin = environ.get("RUNPOD_API_BASE_URL", "").strip().rstrip("/").removesuffix("/v2") or DEFAULT_ORIGIN
    if not may_carry_key(origin):
        raise RpctlError(
            "RUNPOD_API_BASE_URL must be an https:// origin, or http:// on loopback.",
            f"Set it to one such as {DEFAULT_ORIGIN}, or unset it.",
        )
    return origin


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
