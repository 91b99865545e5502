"""Stored files: JSON with a version, read strictly, and migrated step by step from every older version."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, get_type_hints

from msgspec import Struct, ValidationError, convert, to_builtins

from runpod_iac._address import Address
from runpod_iac._errors import StateError
from runpod_iac._state.document import Hashes
from runpod_iac._version import __version__

T = TypeVar("T")
Document = dict[str, Any]
Migration = Callable[[Document], Document]

_LINE_DEPTH = 2
_VERSION = re.compile(r"[0-9A-Za-z.+!-]{1,40}")
_STORED_AS_TEXT: dict[type, Callable[[str], Address | Hashes]] = {Address: Address, Hashes: Hashes.parse}
_one_line = json.JSONEncoder(sort_keys=True).encode


class DamagedError(StateError):
    """A stored file is not in any format that rpctl has written."""


class Format(Struct, Generic[T], frozen=True):
    """One kind of stored file. Files of earlier releases are migrated, and files of later releases are refused."""

    model: type[T]
    version: int
    migrations: Mapping[int, Migration] = {}
    """By version, the step that turns a document of that version into one of the next."""

    def encode(self, model: T, finish: Migration = lambda document: document) -> bytes:
        document = finish(unstructure(model)) | {"format_version": self.version, "written_by": __version__}
        return (_format_json(document, depth=0) + "\n").encode()

    def decode(self, data: bytes, what: str, if_damaged: str, prepare: Migration = lambda document: document) -> T:
        """`what` names the file for the user. `prepare` sees the document after its migrations."""
        with _as_damaged_error(what, if_damaged):
            document = json.loads(data)
            found = _exactly(document.pop("format_version"), int)
            writer = document.pop("written_by", None)
            if found > self.version:
                is_named = isinstance(writer, str) and _VERSION.fullmatch(writer)
                newer = f"version {writer} of rpctl" if is_named else "a newer rpctl"
                raise StateError(
                    f"{what} has format {found}, and was written by {newer}. "
                    f"This is version {__version__}, which knows formats up to {self.version}.",
                    "Upgrade rpctl. The file was left as it is.",
                )
            for version in range(found, self.version):
                document = self.migrations[version](document)
            return structure(prepare(document), self.model)


def _format_json(value: Any, depth: int) -> str:
    """JSON with a line for each resource, so that a diff shows which ones changed.

    With `indent`, the json module would give each hash a line, and would not use its fast encoder.
    """
    if depth == _LINE_DEPTH or not value or not isinstance(value, dict | list):
        return _one_line(value)
    if isinstance(value, dict):
        brackets, parts = "{}", [f"{_one_line(key)}: {_format_json(value[key], depth + 1)}" for key in sorted(value)]
    else:
        brackets, parts = "[]", [_format_json(item, depth + 1) for item in value]
    margin = "\n" + " " * depth
    return f"{brackets[0]}{margin} " + f",{margin} ".join(parts) + margin + brackets[1]


def structure(document: Document, model: type[T]) -> T:
    try:
        return convert(document, model, dec_hook=_from_text)
    except ValidationError as error:
        # msgspec's message has no dictionary keys, and a state may hold a thousand resources.
        if address := _first_damaged_resource(document, model):
            raise ValidationError(f"{error}, in {address}") from None
        raise


def _first_damaged_resource(document: Document, model: type) -> Address | None:
    wanted, resources = get_type_hints(model).get("resources"), document.get("resources")
    for address, resource in resources.items() if wanted and isinstance(resources, dict) else ():
        try:
            convert({address: resource}, wanted, dec_hook=_from_text)
        except ValidationError:
            return Address.parse(address)
    return None


def unstructure(model: object) -> Any:
    return to_builtins(model, enc_hook=_to_text)


def _from_text(wanted: type, text: Any) -> Address | Hashes:
    return _STORED_AS_TEXT[wanted](_exactly(text, str))


def _to_text(value: object) -> str:
    """msgspec asks this for each type that it does not know, which includes every subclass of `str`."""
    return str(value) if isinstance(value, Hashes) else str.__str__(value)


@contextmanager
def _as_damaged_error(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (ValidationError, ValueError) as error:
        raise DamagedError(f"{what} is damaged: {error}.", remedy) from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{what} is damaged: it is not in rpctl's format.", remedy) from None


def _exactly(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}")
    return value
