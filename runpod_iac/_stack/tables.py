"""From the table of one resource to its fields, with every problem located."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from runpod_iac._address import KEY
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.container import ENV
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.hardware import GpuNames
from runpod_iac._kinds.values import BadValueError, Values, as_text, describe
from runpod_iac._redaction import looks_like_credential
from runpod_iac._stack import limits
from runpod_iac._stack.common import COMMON
from runpod_iac._stack.files import structured
from runpod_iac._stack.lines import KeyPath
from runpod_iac._stack.model import Deferred, Pieces, Ref, Resource, SecretText, map_pieces, parts_in, render
from runpod_iac._stack.overlay import Table
from runpod_iac._stack.references import Absent, Literal, Scope, UnsetError, VariableError
from runpod_iac._stack.report import Report
from runpod_iac._stack.suggestions import unknown_field

Disguise = Callable[[str], str]

_SECRET_REMEDY = 'Use "${env.NAME}" or "${file:PATH}" instead.'


class TableReader:
    def __init__(self, scope: Scope, report: Report, disguise: Disguise | None) -> None:
        self._scope = scope
        self._report = report
        self._disguise = disguise

    def setting(self, resource: Resource, spec: Field, table: Table) -> Any:
        """A key that must be known while loading, such as `enabled`."""
        if spec.path not in table:
            return spec.default
        try:
            return parse_setting(spec, table[spec.path], self._scope)
        except BadValueError as error:
            self._refuse(resource, spec.path, error)
            return spec.default

    def paths(self, resource: Resource, key: str, table: Table) -> tuple[str, ...]:
        """`ignore` or `unset`."""
        paths = self.setting(resource, COMMON[key], table) or []
        known = (*resource.kind.by_path, *(COMMON if key == "unset" else ()))
        tables = {path.partition(".")[0] for path in known}
        open_tables = tables & ({"env", "volumes", "check"} if key == "unset" else {"env"})
        for path in paths:
            if path not in known and path not in tables and path.partition(".")[0] not in open_tables:
                remedy = unknown_field(path, known)[1]
                self._report.add(resource.problem(key, f"`{key}` names `{path}`, which is no field", remedy))
        return tuple(paths)

    def fields(self, resource: Resource, table: Table) -> Values:
        """The kind's own fields, but for `name` and `count`. One that is declared empty is there, as None."""
        values: Values = {}
        for path, raw in self._leaves(resource, table):
            expanded = None
            try:
                expanded = raw.value if isinstance(raw, Literal) else self._scope.expand(raw)
                if expanded is not Absent.OMITTED:
                    values[path] = self._parse(resource, path, expanded)
            except BadValueError as error:
                for inside, fault in self._faults(resource, path, expanded) or [((), error)]:
                    self._refuse(resource, path, fault, inside)
            self._notice(resource, path, raw)
        return values

    def _faults(self, resource: Resource, path: str, raw: Any) -> list[tuple[KeyPath, BadValueError]]:
        """A type stops at its first fault, so the parts of a value that it refuses are tried one by one."""
        faults = []
        for inside, part in islice(_parts(raw, path == "check"), limits.PROBLEMS):
            try:
                self._parse(resource, path, part)
            except BadValueError as error:
                faults.append((inside, error))
        return faults

    def _leaves(self, resource: Resource, table: Table) -> Iterator[tuple[str, Any]]:
        known = resource.kind.by_path
        for key, raw in table.items():
            if key in COMMON or (key in ("name", "count") and key in known):
                continue
            if key in known and key != "env" and "." not in key:
                yield key, raw
            elif members := [path for path in known if path == key == "env" or path.startswith(f"{key}.")]:
                for name, leaf in self._members(resource, key, raw, members).items():
                    if key == "env" or f"{key}.{name}" in known:
                        yield f"{key}.{name}", leaf
                    else:
                        self._unknown(resource, key, name)
            else:
                self._unknown(resource, key)

    def _members(self, resource: Resource, key: str, raw: Any, members: list[str]) -> Table:
        if isinstance(raw, dict):
            return raw
        try:
            expanded = {} if raw == [] else structured(self._scope.expand(raw))
            if isinstance(expanded, dict):
                return {name: Literal(value) for name, value in expanded.items()}
            if expanded is not Absent.OMITTED:
                names = ["NAME"] if key == "env" else [member.partition(".")[2] for member in members]
                example = ", ".join(f"{name} = ..." for name in names)
                raise BadValueError("expected a table", f"Write {key} = {{ {example} }}.")
        except BadValueError as error:
            self._refuse(resource, key, error)
        return {}

    def _unknown(self, resource: Resource, *keys: str) -> None:
        message, remedy, meant = unknown_field(".".join(keys), (*resource.kind.by_path, *COMMON))
        self._report.add(resource.problem("", message, remedy, keys))
        if meant and meant != "existing":
            resource.unsure_paths.add(meant)

    def _parse(self, resource: Resource, path: str, raw: Any) -> Any:
        spec = resource.kind.field(path)
        if path.startswith(ENV) and not re.fullmatch(r"[^=\s\0]+", path[len(ENV) :]):
            raise BadValueError("this is not the name of an environment variable", "Leave out spaces and `=`.")
        sources = {part.source for part in parts_in(raw) if isinstance(part, SecretText)}
        if is_secret := bool(sources):
            resource.secret_paths[path] = sources
            if (disguise := self._disguise) and spec.type.is_text and not spec.link:
                raw = map_pieces(raw, lambda pieces: _disguised(pieces, disguise))
        if spec.secret and not is_secret:
            raise BadValueError("it is written in the stack, which gets committed", _SECRET_REMEDY)
        if spec.link:
            raw = self._linked(resource, spec, structured(render(raw, lambda ref: f"${{{ref.address}}}")))
        is_late = any(isinstance(part, Ref) for part in parts_in(raw))
        if is_late and isinstance(spec.type, GpuNames):
            raise BadValueError("it cannot refer to a resource", "The plan looks it up in the catalog: use a variable.")
        value = _parse_as(spec, raw, is_secret)
        return Deferred(raw, spec.type, value) if is_late else value

    def _linked(self, resource: Resource, spec: Field, raw: Any) -> Any:
        """The same value with each key turned into a reference to its resource's id."""
        addresses = resource.links[spec.path] = []

        def id_of(key: Any) -> Pieces:
            if type(key) not in (str, int) or not re.fullmatch(KEY, text := as_text(key).strip()):
                meant = re.search(rf"{spec.link}\.({KEY})", str(key))
                remedy = f"Write the key of a [{spec.link}.KEY] table."
                raise BadValueError(
                    f"{describe(key)} is not a key", did_you_mean(meant[1], [meant[1]]) if meant else remedy
                )
            addresses.append(f"{spec.link}.{text}")
            return Pieces((Ref(addresses[-1], "id"),))

        if isinstance(raw, dict):
            return {id_of(key): path for key, path in raw.items()}
        return [id_of(key) for key in raw] if isinstance(raw, list) else "" if raw == "" else id_of(raw)

    def _notice(self, resource: Resource, path: str, raw: Any) -> None:
        if path == "image" and path in resource.secret_paths:
            remedy = "Plans hide it and `rollback` cannot restore it. Use ${var.tag} with --var."
            self._report.warn(resource.problem(path, "the image is built from a secret", remedy))
        if path.startswith(ENV) and isinstance(raw, str) and (shell := re.fullmatch(r"\$\{(?:env:)?(\w+)\}", raw)):
            message = f"Runpod would get the text {raw}, as nothing expands it"
            remedy = f"Did you mean ${{env.{shell[1]}}}? To send it as it is, write ${raw}."
            is_error = looks_like_credential(shell[1], "") or path == ENV + shell[1]
            tell = self._report.add if is_error else self._report.warn
            tell(resource.problem(path, f"`{path}`: {message}", remedy))

    def _refuse(self, resource: Resource, path: str, error: BadValueError, inside: KeyPath = ()) -> None:
        resource.unsure_paths.add(path)
        spec = resource.kind.by_path.get(path)
        if isinstance(error, UnsetError):
            if error.is_secret and path not in COMMON:
                resource.secret_paths[path] = set()
        elif spec and spec.secret and error.remedy != _SECRET_REMEDY and not isinstance(error, VariableError):
            # A password that happens to hold `${` would be quoted as a reference.
            error = BadValueError("this is not a reference to a secret that can be read", _SECRET_REMEDY)
        self._report.refuse(error, resource.problem(path, f"`{path}`: ", "", inside))


def parse_setting(spec: Field, raw: Any, scope: Scope) -> Any:
    """A value that cannot wait for the plan, as those of `[stack]`."""
    try:
        expanded = scope.expand(raw)
    except UnsetError as error:
        if spec.path == "name" and error.is_secret:
            raise _secret_in_name() from None
        raise
    parts = list(parts_in(expanded))
    if any(isinstance(part, Ref) for part in parts):
        raise BadValueError("it cannot refer to a resource", "It must be known before the plan: use a variable.")
    if spec.path == "name" and parts:
        raise _secret_in_name()
    value = spec.default if expanded is Absent.OMITTED else _parse_as(spec, expanded, bool(parts))
    if spec.path == "name" and len(value or "") > limits.NAME_LENGTH:
        raise BadValueError(f"it is over the limit of {limits.NAME_LENGTH} characters", "Shorten it.")
    return value


def _secret_in_name() -> BadValueError:
    return BadValueError("a name cannot hold a secret", "Use ${var.x} with --var, not ${env.X} or a file.")


def _parse_as(spec: Field, raw: Any, is_secret: bool) -> Any:
    plain = render(raw, _stand_in)
    try:
        return spec.type.parse(plain if spec.type.is_text or spec.path == "name" else structured(plain))
    except BadValueError as error:
        if is_secret:
            # The message would quote the value, perhaps in a spelling that redaction does not know.
            raise BadValueError("the value from the environment or the file is not valid", error.remedy) from None
        if any(isinstance(part, Ref) and _stand_in(part) in error.message for part in parts_in(raw)):
            raise BadValueError("it cannot be built from a resource's attribute", error.remedy) from None
        raise


def _parts(raw: Any, by_key: bool) -> Iterator[tuple[KeyPath, Any]]:
    """Each item of a list as a list of one and, if `by_key`, each key of a table as a table of one."""
    if isinstance(raw, dict) and by_key:
        yield from (((key,), {key: value}) for key, value in raw.items())
    elif isinstance(raw, list):
        for index, item in enumerate(raw):
            for inside, part in _parts(item, by_key) if isinstance(item, dict) and by_key else [((), item)]:
                yield (index, *inside), [part]


def _stand_in(ref: Ref) -> str:
    return re.sub(r"\W", "-", ref.address)


def _disguised(pieces: Pieces, disguise: Disguise) -> Pieces:
    return Pieces(
        tuple(
            SecretText(disguise(p.text), p.source) if isinstance(p, SecretText) and p.text else p for p in pieces.parts
        )
    )
