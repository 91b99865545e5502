"""From the table of one resource to its fields, with every problem located."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from runpod_iac._errors import Problem, did_you_mean
from runpod_iac._redaction import looks_like_credential
from runpod_iac.kinds.base import ENV, Field
from runpod_iac.kinds.values import BadValueError, Values, as_text, describe
from runpod_iac.stack.common import COMMON, KEY
from runpod_iac.stack.files import is_too_deep, parse_toml
from runpod_iac.stack.model import Hidden, Late, Pieces, Ref, Resource, map_pieces, parts_in, render
from runpod_iac.stack.overlay import Table
from runpod_iac.stack.references import Absent, Literal, Scope, UnsetError
from runpod_iac.stack.spelling import unknown_field

Disguise = Callable[[str], str]


def structured(raw: Any) -> Any:
    """Text from a variable or the environment may spell a list or a table."""
    if isinstance(raw, str) and raw.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            parsed = parse_toml(f"value = {raw}")
            return raw if is_too_deep(parsed) else parsed["value"]
    return raw


class TableReader:
    def __init__(
        self, scope: Scope, can_do_without: Callable[[str, UnsetError], bool], disguise: Disguise | None
    ) -> None:
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._scope = scope
        self._can_do_without = can_do_without
        self._disguise = disguise

    def setting(self, resource: Resource, spec: Field, table: Table) -> Any:
        """A key that must be known while loading, such as `enabled`."""
        if spec.path not in table:
            return spec.default
        try:
            raw = self._scope.expand(table[spec.path])
            if any(isinstance(part, Ref) for part in parts_in(raw)):
                raise BadValueError(
                    "it cannot refer to a resource", "It must be known before the plan: use a variable."
                )
            if spec.path == "name" and any(parts_in(raw)):
                raise BadValueError("a name cannot hold a secret", "Use ${var.x} with --var, not ${env.X} or a file.")
            return spec.default if raw is Absent.OMITTED else spec.type.parse(structured_for(spec, render(raw, str)))
        except BadValueError as error:
            self._refuse(resource, spec.path, error)
            return spec.default

    def paths(self, resource: Resource, key: str, table: Table) -> tuple[str, ...]:
        """`ignore` or `unset`."""
        paths = self.setting(resource, COMMON[key], table) or []
        known = [*resource.kind.by_path, *(COMMON if key == "unset" else ())]
        tables = {path.partition(".")[0] for path in known}
        open_tables = tables & ({"env", "volumes", "check"} if key == "unset" else {"env"})
        for path in paths:
            if path not in known and path not in tables and path.partition(".")[0] not in open_tables:
                remedy = unknown_field(path, known)[1]
                self.problems.append(resource.problem(key, f"`{key}` names `{path}`, which is no field", remedy))
        return tuple(paths)

    def fields(self, resource: Resource, table: Table) -> Values:
        """The kind's own fields, but for `name` and `count`. One that is declared empty is there, as None."""
        values: Values = {}
        for path, raw in self._leaves(resource, table):
            try:
                expanded = raw.value if isinstance(raw, Literal) else self._scope.expand(raw)
                if expanded is not Absent.OMITTED:
                    values[path] = self._parse(resource, path, expanded)
                    self._notice(resource, path, raw)
            except BadValueError as error:
                self._refuse(resource, path, error)
        return values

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
                        self._unknown(resource, f"{key}.{name}")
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

    def _unknown(self, resource: Resource, path: str) -> None:
        self.problems.append(resource.problem(path, *unknown_field(path, [*resource.kind.by_path, *COMMON])))

    def _parse(self, resource: Resource, path: str, raw: Any) -> Any:
        spec = resource.kind.field(path)
        if path.startswith(ENV) and not re.fullmatch(r"[^=\s\0]+", path[len(ENV) :]):
            raise BadValueError("this is not the name of an environment variable", "Leave out spaces and `=`.")
        sources = {part.source for part in parts_in(raw) if isinstance(part, Hidden)}
        if is_secret := bool(sources):
            resource.secret_paths[path] = sources
            if (disguise := self._disguise) and spec.type.is_text:
                raw = map_pieces(raw, lambda pieces: _disguised(pieces, disguise))
        if spec.secret and not is_secret:
            raise BadValueError(
                "it is written in the stack, which gets committed", 'Use "${env.NAME}" or "${file:PATH}" instead.'
            )
        if spec.link:
            raw = self._linked(resource, spec, structured(render(raw, lambda ref: f"${{{ref.address}}}")))
        try:
            value = spec.type.parse(structured_for(spec, render(raw, _stand_in)))
        except BadValueError as error:
            if is_secret:
                # The message would quote the value, perhaps in a spelling that redaction does not know.
                raise BadValueError("the value from the environment or the file is not valid", error.remedy) from None
            raise
        return Late(raw, spec.type, value) if any(isinstance(part, Ref) for part in parts_in(raw)) else value

    def _linked(self, resource: Resource, spec: Field, raw: Any) -> Any:
        """The same value with each key turned into a reference to its resource's id."""
        addresses = resource.links[spec.path] = []

        def id_of(key: Any) -> Pieces:
            if not isinstance(key, str | int) or not re.fullmatch(KEY, text := as_text(key).strip()):
                meant = re.search(rf"{spec.link}\.({KEY})", str(key))
                remedy = f"Write the key of a [{spec.link}.KEY] table."
                raise BadValueError(
                    f"{describe(key)} is not a key", did_you_mean(meant[1], [meant[1]]) if meant else remedy
                )
            addresses.append(f"{spec.link}.{text}")
            return Pieces((Ref(addresses[-1], "id"),))

        if isinstance(raw, dict):
            return {id_of(key): path for key, path in raw.items()}
        return [id_of(key) for key in raw] if isinstance(raw, list) else raw and id_of(raw)

    def _notice(self, resource: Resource, path: str, raw: Any) -> None:
        if path == "image" and path in resource.secret_paths:
            remedy = "Plans hide it and `rollback` cannot restore it. Use ${var.tag} with --var."
            self.warnings.append(resource.problem(path, "the image is built from a secret", remedy))
        if path.startswith(ENV) and isinstance(raw, str) and (shell := re.fullmatch(r"\$\{(?:env:)?(\w+)\}", raw)):
            message = f"Runpod would get the text {raw}, as nothing expands it"
            remedy = f"Did you mean ${{env.{shell[1]}}}? To send it as it is, write ${raw}."
            if looks_like_credential(shell[1], "") or path == ENV + shell[1]:
                raise BadValueError(message, remedy)
            self.warnings.append(resource.problem(path, f"`{path}`: {message}", remedy))

    def _refuse(self, resource: Resource, path: str, error: BadValueError) -> None:
        resource.unsure_paths.add(path)
        if not (isinstance(error, UnsetError) and self._can_do_without(resource.address, error)):
            self.problems.append(resource.problem(path, f"`{path}`: {error.message}", error.remedy))
        elif error.is_secret:
            resource.secret_paths[path] = set()


def structured_for(spec: Field, raw: Any) -> Any:
    return raw if spec.type.is_text or spec.path == "name" else structured(raw)


def _stand_in(ref: Ref) -> str:
    return re.sub(r"\W", "-", ref.address)


def _disguised(pieces: Pieces, disguise: Disguise) -> Pieces:
    return Pieces(
        tuple(Hidden(disguise(p.text), p.source) if isinstance(p, Hidden) and p.text else p for p in pieces.parts)
    )
