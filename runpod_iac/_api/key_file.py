"""~/.runpod/config.toml, which rpctl shares with Runpod's Python SDK, Flash and runpodctl.

The SDK and Flash keep one table for each profile, with an `api_key`. runpodctl keeps `apikey` at the top of the file.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._files import write_atomically
from runpod_iac._text import decode

NAME = "~/.runpod/config.toml"
DEFAULT_PROFILE = "default"
_MAX_BYTES = 1 << 20
_FIELD = "api_key"
_RUNPODCTL_FIELD = "apikey"


class KeyFile:
    """The file as it was when this object was made. A missing file reads as an empty one."""

    def __init__(self) -> None:
        self.path = Path(os.path.expanduser(NAME))
        self._read()

    def _read(self) -> None:
        remedy = "Correct the file or remove it. RUNPOD_API_KEY works without it."
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                raise RpctlError(f"{NAME} is larger than 1 MiB.", remedy)
            self._text = decode(data)
            self._config = tomli.loads(self._text)
        except (FileNotFoundError, NotADirectoryError):
            self._text, self._config = "", {}
        except OSError as error:
            raise RpctlError(f"Couldn't read {NAME}: {error.strerror}.", remedy) from None
        except tomli.TOMLDecodeError as error:
            # The parser's own message can quote a part of the file, which may be a key.
            message = f'Line {error.lineno} of {NAME} is not valid TOML. A key is written api_key = "KEY", in quotes.'
            raise RpctlError(message, remedy) from None
        except (ValueError, RecursionError):
            raise RpctlError(f"{NAME} is not a TOML file in UTF-8 or UTF-16.", remedy) from None
        self._profiles = {name: table for name, table in self._config.items() if isinstance(table, dict)}

    @property
    def runpodctl_key(self) -> Any:
        """runpodctl ignores letter case, so its documentation's `apiKey` works as well as the `apikey` it writes."""
        spellings = sorted((name for name in self._config if name.lower() == _RUNPODCTL_FIELD), reverse=True)
        return next((self._config[name] for name in spellings if self._config[name]), None)

    def key(self, profile: str | None) -> tuple[str, str] | None:
        """Return the key as it is written and a description of its place, or None if the file has no key for the
        profile.
        """
        name = profile or DEFAULT_PROFILE
        if name not in self._profiles and name != DEFAULT_PROFILE:
            remedy = did_you_mean(name, self._profiles, f"Run {advice.quoted('login')} to add it.")
            raise RpctlError(f"{NAME} has no profile `{name}`.", remedy)
        table = self._profiles.get(name, {})
        written, place = table.get(_FIELD), f"[{name}] of {NAME}"
        is_blank = written is None or (isinstance(written, str) and not written.strip())
        # A key under a wrong name in [default] may be the one that is meant, and may belong to another account.
        if is_blank and name == DEFAULT_PROFILE and not _misnamed_key(table):
            written, place = self.runpodctl_key, f"`{_RUNPODCTL_FIELD}` of {NAME}"
        if written is not None and not isinstance(written, str):
            raise RpctlError(f"The API key in {place} is not text.", f'Write it as {_FIELD} = "KEY", in quotes.')
        if written and written.strip():
            return written, place
        if cause := self._why_no_key(name):
            raise RpctlError(f"No Runpod API key was found: {cause}.", f"Run {advice.quoted('login')} to save one.")
        return None

    def _why_no_key(self, profile: str) -> str:
        table = self._profiles.get(profile)
        for where, keys in ((f"under [{profile}]", table or {}), ("at the top", self._config)):
            if (name := _misnamed_key(keys)) and (keys is table or profile == DEFAULT_PROFILE):
                return f"{NAME} has `{name}` {where}, and the key belongs in `{_FIELD}` under [{profile}]"
        if table is not None:
            return f"[{profile}] of {NAME} has no `{_FIELD}`"
        if others := [name for name, table in self._profiles.items() if table.get(_FIELD)]:
            return f"{NAME} has no [{profile}], and no --profile chose one of the others ({', '.join(others)})"
        return ""

    def refuse_unusable(self, profile: str) -> None:
        """Raise if a key could not be saved under this name without overwriting something else."""
        if not profile.strip() or not profile.isprintable():
            raise RpctlError("--profile needs a name.", "Write it like --profile work.")
        if profile in self._config and profile not in self._profiles:
            raise RpctlError(f"`{profile}` in {NAME} is a setting, not a profile.", "Choose another --profile.")

    def save(self, profile: str, key: str) -> None:
        """Set one profile's key, and keep every other line. The result is UTF-8, as Runpod's tools read no other."""
        target = Path(os.path.realpath(self.path))
        try:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _folder_lock(target.parent):
                # Another login may have saved its key since the file was read.
                self._read()
                write_atomically(target, self._text_with(profile, key).encode(), 0o600)
        except OSError as error:
            remedy = "Nothing was changed. Make its folder writable, or set RUNPOD_API_KEY."
            raise RpctlError(f"Couldn't write {NAME}: {error.strerror}.", remedy) from None

    def _text_with(self, profile: str, key: str) -> str:
        import tomlkit

        self.refuse_unusable(profile)
        expected = self._config | {profile: self._profiles.get(profile, {}) | {_FIELD: key}}
        try:
            document = tomlkit.parse(self._text)
            document.setdefault(profile, tomlkit.table())[_FIELD] = key
            text = document.as_string()
            if "\r\n" in self._text:
                text = text.replace("\r\n", "\n").replace("\n", "\r\n")
            keeps_the_rest = tomli.loads(text) == expected
        except (ValueError, tomlkit.exceptions.TOMLKitError):
            keeps_the_rest = False
        if not keeps_the_rest:
            remedy = f'Nothing was changed. Add {_FIELD} = "KEY" under [{profile}] yourself.'
            raise RpctlError(f"The key cannot be added to {NAME} without changing something else in it.", remedy)
        return text


def _misnamed_key(table: dict[str, Any]) -> str | None:
    """The name of a setting that seems to hold an API key."""
    for name, value in table.items():
        is_key_name = name.lower().replace("_", "").replace("-", "") in ("apikey", "runpodapikey", "key", "token")
        if is_key_name and isinstance(value, str) and value.strip():
            return name
    return None


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Lock the folder, so that two logins do not write at once.

    The file itself cannot be locked, because it is replaced, and a lock file would be left behind.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            # Some network file systems cannot lock a folder, which is no reason to refuse a login.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
