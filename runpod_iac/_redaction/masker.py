"""The last step for all text that leaves rpctl, through the terminal or through the Python API."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from runpod_iac._errors import RpctlError
from runpod_iac._redaction import credentials
from runpod_iac._redaction.redactor import Redactor
from runpod_iac._redaction.unmistakable import masked_credentials

T = TypeVar("T")

_OWN_KEY = re.compile(r"[a-z_]{1,24}")
_OWN_WORD = re.compile(r"[a-z0-9-]{1,24}")
_STRUCTURAL_KEYS = frozenset({"event", "type", "action", "status", "cause", "effects", "health", "id"})
_USER_DATA_KEYS = frozenset({"before", "after", "vars", "outputs"})
_LIBRARY_LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks")

_current: ContextVar[Masker | None] = ContextVar("masker", default=None)


class Masker:
    """Collects the secrets of one command, or one call of the Python API, as they become known."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.redactor = Redactor([*credentials.in_environment(os.environ), *credentials.in_key_file()])

    def learn(self, secrets: Iterable[str] = (), names: Iterable[str] = ()) -> None:
        """`names` are what rpctl must be able to print, such as addresses and ids."""
        with self._lock:
            self.redactor = self.redactor.including(secrets).naming(names)

    def text(self, text: str) -> str:
        """Mask the known secrets, and any other unmistakable credential."""
        return masked_credentials(self.redactor.in_own_text(text))

    def value(self, value: T) -> T:
        """A masked copy of JSON data, an event or an outcome. Its keys, ids and structure stay as they are."""
        return cast("T", self._value(value, "", is_user_data=False))

    def _value(self, value: Any, key: object, *, is_user_data: bool) -> Any:
        if isinstance(value, str):
            is_structure = not is_user_data and key in _STRUCTURAL_KEYS and _OWN_WORD.fullmatch(value)
            return value if is_structure else self.text(value)
        is_user_data = is_user_data or key in _USER_DATA_KEYS
        if isinstance(value, dict):
            return {
                self._key(k, is_user_data): self._value(item, k, is_user_data=is_user_data) for k, item in value.items()
            }
        if isinstance(value, list | tuple):
            items = [self._value(item, key, is_user_data=is_user_data) for item in value]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, Struct):
            return replace(value, **self.value(asdict(value)))
        return value

    def _key(self, key: object, is_user_data: bool) -> object:
        return self.text(key) if isinstance(key, str) and (is_user_data or not _OWN_KEY.fullmatch(key)) else key

    def mask_error(self, error: BaseException) -> None:
        """Mask an error in place, so that it keeps its type and traceback. Its causes are printed and masked too."""
        waiting, seen = [error], set()
        while waiting:
            if id(each := waiting.pop()) in seen:
                continue
            seen.add(id(each))
            each.args = tuple(self.text(arg) if isinstance(arg, str) else arg for arg in each.args)
            if isinstance(each, RpctlError):
                vars(each).update(self.value(vars(each)))
            for link in ("__cause__", "__context__"):
                cause = getattr(each, link)
                if isinstance(cause, RpctlError):
                    waiting.append(cause)
                elif cause is not None and self._shows_a_secret(cause):
                    # Another library's error may build its text from anything.
                    setattr(each, link, None)

    def _shows_a_secret(self, error: BaseException) -> bool:
        import traceback

        text = "".join(traceback.format_exception(error))
        return self.text(text) != text

    def filter(self, record: logging.LogRecord) -> bool:
        """Mask a log record. This method lets a `Masker` be used as a logging filter."""
        if (masked := self.text(message := record.getMessage())) != message:
            record.msg, record.args = masked, ()
        return True


def current() -> Masker:
    """Return the masker of the running command or API call. If there is none, return a temporary one."""
    return _current.get() or Masker()


@contextmanager
def masking() -> Iterator[Masker]:
    """Mask the errors raised in this block and the logs of httpx. Each Session in it adds its secrets."""
    masker = Masker()
    token = _current.set(masker)
    for name in _LIBRARY_LOGGERS:
        logging.getLogger(name).addFilter(masker)
    try:
        yield masker
    except Exception as error:
        masker.mask_error(error)
        raise
    finally:
        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).removeFilter(masker)
        _current.reset(token)
