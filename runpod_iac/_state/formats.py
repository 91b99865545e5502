"""Stored files: JSON with a version, read strictly, and migrated step by step from every older version."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

from attrs import field, frozen, has
from cattrs import BaseValidationError, Converter, transform_error

from runpod_iac._address import Address
from runpod_iac._errors import StateError
from runpod_iac._state.document import Hashes
from runpod_iac._version import __version__

T = TypeVar("T")
Document = dict[str, Any]
Migration = Callable[[Document], Document]

_LINE_DEPTH = 2
_VERSION = re.compile(r"[0-9A-Za-z.+!-]{1,40}")
_one_line = json.JSONEncoder(sort_keys=True).encode


class DamagedError(StateError):
    """A stored file is not in any format that rpctl has written."""


@frozen(repr=False)
class Format(Generic[T]):
    """One kind of stored file. Files of earlier releases are migrated, and files of later releases are refused."""

    model: type[T]
    version: int
    migrations: Mapping[int, Migration] = field(factory=dict)
    """By version, the step that turns a document of that version into one of the next."""

    def encode(self, model: T, finish: Migration = lambda document: document) -> bytes:
        document = finish(_converter().unstructure(model)) | {"format_version": self.version, "written_by": __version__}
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
        return _converter().structure(document, model)
    except Exception:
        # The slower converter is used only after a failure, because only it says where the fault is.
        return _converter(locates_faults=True).structure(document, model)


def unstructure(model: object) -> Any:
    return _converter().unstructure(model)


@contextmanager
def _as_damaged_error(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except BaseValidationError as error:
        raise DamagedError(f"{what} is damaged: {transform_error(error)[0]}.", remedy) from None
    except ValueError as error:
        raise DamagedError(f"{what} is damaged: {error}.", remedy) from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{what} is damaged: it is not in rpctl's format.", remedy) from None


def _exactly(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}")
    return value


@cache
def _converter(locates_faults: bool = False) -> Converter:
    """Strict, because by default cattrs turns "false" into true and drops keys that it does not know."""
    strict = Converter(forbid_extra_keys=True, omit_if_default=True, detailed_validation=locates_faults)
    # cattrs would compile a reader for every class that a file could hold, and most files hold few of them.
    reader_of = cache(strict.gen_structure_attrs_fromdict)
    strict.register_structure_hook_func(has, lambda document, model: reader_of(model)(document, model))
    for scalar in (str, int, bool):
        strict.register_structure_hook(scalar, _exactly)
    strict.register_structure_hook(Address, lambda text, _: Address(text))
    strict.register_unstructure_hook(Address, str)
    strict.register_structure_hook(Hashes, lambda text, _: Hashes(*(_exactly(text, str).split("/") * 2)[:2]))
    strict.register_unstructure_hook(Hashes, lambda pair: pair.applied if pair.applied == pair.live else "/".join(pair))
    return strict
