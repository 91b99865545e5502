"""The last step in reading a value: giving it the canonical form of its field."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._redaction import looks_like_credential
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Absent, Missing, UnsetError, VariableError
from runpod_iac._stack.expand.parsing import parse_filled, parse_plain
from runpod_iac._stack.expand.secrets import Secrets, UnreadableSecretError
from runpod_iac._stack.expand.syntax import Expression
from runpod_iac._stack.keys import COMMON
from runpod_iac._stack.model import Deferred, Pieces, Ref, Resource, SecretText, map_pieces, parts_in, render
from runpod_iac._stack.read.files import parse_if_collection
from runpod_iac._stack.read.sources import KeyPath
from runpod_iac._stack.report import Report, as_written
from runpod_iac._stack.resources.links import not_a_value, with_ids
from runpod_iac._stack.resources.suspicious_values import falls_back_for_credential

Disguise = Callable[[str], str]
"""Returns the placeholder that the sandbox gets in place of a secret."""

_SECRET_REMEDY = 'Use "${env.NAME}" or "${file:PATH}" instead.'
_MAX_CACHED = 2000
_HASHABLE = (str, int, Expression)
_KEY_OF_A_TABLE = re.compile(r"[^=\s\0]++")


class _NotASecretError(BadValueError):
    """A field that must be secret has its value in the stack file."""


class Parsed(Struct, frozen=True):
    """The canonical value of a field, with the secrets and links that it uses."""

    value: Any
    sources: set[str]
    links: list[Address]


class _Reading(Struct, frozen=True):
    """The result of reading one expanded value of one field. Resources with the same value share it."""

    parsed: Parsed | None
    findings: tuple[Finding, ...]
    falls_back: bool
    secret_size: int


class FieldReader:
    """Sets the fields of resources from expanded values, whether those come from a stack file or from a revision.

    Resources with the same value in a field share its canonical form, so nothing may change one in place.
    """

    def __init__(self, secrets: Secrets, report: Report, disguise: Disguise | None) -> None:
        self.secrets = secrets
        self._report = report
        self._disguise = disguise
        self._readings: dict[Hashable, _Reading] = {}

    def read(self, resource: Resource, spec: Field, path: str, expanded: Any) -> None:
        """Set one field, or report why it cannot be set. A field that is declared empty gets None."""
        resource.expanded[path] = expanded
        key = _key_of(resource.kind, path, expanded)
        if reading := self._readings.get(key):
            self.secrets.budget.spend(reading.secret_size)
        elif not (reading := self._reading(resource, spec, path, expanded)):
            return
        elif key:
            if len(self._readings) >= _MAX_CACHED:
                self._readings.clear()
            self._readings[key] = reading
        if parsed := reading.parsed:
            if not spec.local:
                resource.values[path] = parsed.value
            elif parsed.value:
                resource.options[path] = parsed.value
            if parsed.sources:
                resource.secret_paths[path] = parsed.sources
            if spec.link:
                resource.links[path] = parsed.links
        resource.write_findings += reading.findings
        if reading.falls_back:
            resource.fallback_paths.add(path)

    def _reading(self, resource: Resource, spec: Field, path: str, expanded: Any) -> _Reading | None:
        filled, spent = None, self.secrets.budget.spent
        try:
            filled = self.secrets.fill(expanded)
            if self.secrets.environ.ambiguous:
                self._refuse_ambiguous(spec, path, filled.sources)
            parsed = self._parse(resource, spec, path, filled.value)
        except BadValueError as error:
            faults = self._faults(resource, spec, path, filled.value) if filled else []
            for inside, fault in faults or [((), error)]:
                self.refuse(resource, path, fault, inside)
            return None
        if spec.required and parsed and parsed.sources and parsed.value is None:
            remedy = "Check the file or the variable that it comes from."
            self.refuse(resource, path, UnreadableSecretError("its secret is empty", remedy))
            return None
        findings: tuple[Finding, ...] = ()
        if parsed and parsed.value is not None and not isinstance(parsed.value, Deferred):
            findings = tuple(spec.type.remarks(path, parsed.value, bool(parsed.sources)))
        falls_back = filled.lacks_variable or (
            filled.uses_literal_fallback and falls_back_for_credential(spec, path, expanded)
        )
        return _Reading(parsed, findings, falls_back, self.secrets.budget.spent - spent)

    def _refuse_ambiguous(self, spec: Field, path: str, sources: frozenset[str]) -> None:
        """Refuse an ambiguous value from an env file if the field shows that it is a credential."""
        if spec.secret or (spec.keys and looks_like_credential(spec.key_in(path), "")):
            for name, why in self.secrets.environ.ambiguous.items():
                if f"env.{name}" in sources:
                    raise UnsetError([Missing(f"{why.message} ({why.file}:{why.line})", why.remedy, is_secret=True)])

    def refuse(self, resource: Resource, path: str, error: BadValueError, inside: KeyPath = ()) -> None:
        resource.unresolved_paths.add(path)
        spec = resource.kind.by_path.get(path)
        if isinstance(error, UnsetError):
            with suppress(BadValueError):
                # Its secrets are read all the same, so that a command such as `logs` can mask them.
                self.secrets.fill(error.partial)
            if error.is_secret and path not in COMMON:
                resource.secret_paths[path] = set()
            if not all(missing.is_secret for missing in error.missing):
                resource.expanded.pop(path, None)
        elif spec and spec.secret and not isinstance(error, _NotASecretError | VariableError | UnreadableSecretError):
            # The original message could quote a password that contains `${`, so it is replaced.
            error = BadValueError("this is not a reference to a secret that can be read", _SECRET_REMEDY)
        self._report.refuse(error, resource.problem(path, f"`{path}`: ", "", inside))

    def _faults(self, resource: Resource, spec: Field, path: str, raw: Any) -> list[tuple[KeyPath, BadValueError]]:
        """Find every mistake in a refused value. A type stops at the first, so each part is parsed separately."""
        faults = []
        for inside, part in islice(_parts(raw, spec.type.has_named_parts), limits.PROBLEMS):
            try:
                self._parse(resource, spec, path, part)
            except BadValueError as error:
                faults.append((inside, error))
        return faults

    def _parse(self, resource: Resource, spec: Field, path: str, raw: Any) -> Parsed | None:
        """Parse a value whose secrets are filled in. Returns None if the field is left out."""
        if raw is Absent.OMITTED:
            return None
        if spec.keys and not _KEY_OF_A_TABLE.fullmatch(spec.key_in(path)):
            raise BadValueError("this is not the name of a variable", "Leave out spaces and `=`.")
        if isinstance(raw, str) and not (spec.secret or spec.link):
            return Parsed(parse_plain(spec, raw), set(), [])
        parts = list(parts_in(raw))
        sources = {part.source for part in parts if isinstance(part, SecretText)}
        if spec.secret and not sources:
            raise _NotASecretError("it is written in the stack, which gets committed", _SECRET_REMEDY)
        if bare := next((part for part in parts if isinstance(part, Ref) and not part.attribute), None):
            raise not_a_value(as_written(bare.address, resource.address.module))
        if not parts and not spec.link:
            return Parsed(parse_plain(spec, raw), sources, [])
        if spec.link:
            keys = render(raw, lambda ref: f"${{{ref.address}}}") if parts else raw
            raw = with_ids(spec, parse_if_collection(keys))
        elif sources and spec.type.is_text and (disguise := self._disguise):
            raw = map_pieces(raw, lambda pieces: _disguised(pieces, spec, disguise))
        needed = [part.address for part in parts_in(raw) if isinstance(part, Ref)]
        if needed and not spec.type.takes_references:
            raise BadValueError("it cannot refer to a resource", "The plan must know its value: use a variable.")
        value = parse_filled(spec, raw, is_secret=bool(sources))
        return Parsed(Deferred(raw, spec.type, value) if needed else value, sources, needed if spec.link else [])


def _key_of(kind: Kind, path: str, expanded: Any) -> Hashable:
    """Return the cache key of a value, or None for a table or a mixed list, which are rare."""
    if isinstance(expanded, _HASHABLE):
        # `True == 1`, and an address equals its text, but they are parsed differently.
        return kind, path, isinstance(expanded, bool), isinstance(expanded, Address), expanded
    is_texts = isinstance(expanded, list) and all(type(item) is str for item in expanded)
    return (kind, path, tuple(expanded)) if is_texts else None


def _parts(raw: Any, by_key: bool) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each list item as a list of one and, if `by_key`, each key of a table as a table of one."""
    if isinstance(raw, dict) and by_key:
        yield from (((key,), {key: value}) for key, value in raw.items())
    elif isinstance(raw, list):
        for index, item in enumerate(raw):
            for inside, part in _parts(item, by_key) if isinstance(item, dict) and by_key else [((), item)]:
                yield (index, *inside), [part]


def _disguised(pieces: Pieces, spec: Field, disguise: Disguise) -> Pieces:
    def stand_in(secret: SecretText) -> SecretText:
        return SecretText(spec.type.stand_in(secret.text, disguise), secret.source) if secret.text else secret

    return Pieces(tuple(stand_in(part) if isinstance(part, SecretText) else part for part in pieces.parts))
