"""Refusing a credential that is written in a stack file or given as a variable.

Both are kept in clear: in a saved plan, in the history, and so wherever the state is shared.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from runpod_iac._errors import Problem
from runpod_iac._redaction import find_credential
from runpod_iac._stack.expand.syntax import Expression
from runpod_iac._stack.model import Pieces, Stack
from runpod_iac._stack.read.sources import KeyPath, Sources

_FROM_THE_ENVIRONMENT = 'Export it, and write "${env.NAME}" in its place. Or keep it in a file, with "${file:PATH}".'
_FOR_SETUP = "Give the secret to the container in `env`, and read it in the script as $NAME."
"""`setup` is stored with the code, so it cannot hold a reference to a secret either."""
_MIN_CREDENTIAL_LENGTH = 7
_MAX_MASKED = 200


class CredentialSearch:
    """Searches everything that one load reads. Each distinct text is checked once."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.secrets: list[str] = []
        """The credentials that were found, so that they can be masked."""
        self._classified: dict[str, str] = {}
        self._has_references = False

    def in_document(self, document: Mapping[str, Any], sources: Sources) -> None:
        """Search a whole file, including the stages that are not in use."""
        texts = _distinct_texts(document)
        self._has_references |= any("${" in text for text in texts)
        # Finding the place of a credential is much slower than finding that there is none.
        if not any(map(self._classify, texts)):
            return
        for path, what in self._found(document, ()):
            key = ".".join(step for step in path if isinstance(step, str))
            is_output = "output" in (path[:1] + path[2:3] if path[:1] == ("stage",) else path[:1])
            remedy = _FOR_SETUP if path[-1:] == ("setup",) else _FROM_THE_ENVIRONMENT
            remedy = "Remove it, since outputs are kept in the state." if is_output else remedy
            message = f"{f'`{key}`' if key else 'a key'} holds {what}, which would be stored in clear"
            remedy += " If the file has been committed, revoke the credential too."
            self.problems.append(Problem(message, remedy, "", *sources.locate([()], path)))

    def in_variables(self, values: Mapping[str, Any]) -> None:
        """Search the values of variables that came from outside the file."""
        for name, value in values.items():
            if what := self.first_in(value):
                message = f"the variable `{name}` was given {what}, and variables are stored and shown in clear"
                remedy = f'Export it instead, and write "${{env.NAME}}" where the stack has ${{var.{name}}}.'
                self.problems.append(Problem(message, remedy))

    def in_results(self, stack: Stack, sources: Sources) -> None:
        """Search the expanded values. Harmless parts, such as a URL and a variable, can combine into a credential."""
        if self.problems or not self._has_references:
            return
        remedy = 'Export the secret part, and write "${env.NAME}" in place of the variable.'
        for resource in (stack.resources | stack.tasks).values():
            for path, value in resource.expanded.items():
                if what := self.first_in(value):
                    message = f"with its variables filled in, `{path}` holds {what}, which would be stored in clear"
                    self.problems.append(resource.problem(path, message, _FOR_SETUP if path == "setup" else remedy))
        for name, value in stack.outputs.items():
            if what := self.first_in(value):
                message = f"with its variables filled in, it holds {what}, which would be stored in clear"
                self.problems.append(sources.problem(("output", name), message, "Remove it.", f"output.{name}"))

    def first_in(self, value: Any) -> str:
        if isinstance(value, str):
            return self._classify(value)
        return "" if isinstance(value, int) else next((what for _, what in self._found(value, ())), "")

    def _found(self, value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
        if isinstance(value, dict):
            for key, item in value.items():
                if isinstance(key, str) and (what := self._classify(key)):
                    yield path, what
                elif not isinstance(item, str):
                    yield from self._found(item, (*path, key))
                elif what := self._classify(item):
                    yield (*path, key), what
        elif isinstance(value, list):
            found = [each for index, item in enumerate(value) for each in self._found(item, (*path, index))]
            # Several words of a command can form one credential, such as a header and its token.
            is_words = not found and len(value) > 1 and all(isinstance(item, str) for item in value)
            yield from self._found(" ".join(value), path) if is_words else found
        elif what := self._classify(_text_of(value)):
            yield path, what

    def _classify(self, text: str) -> str:
        """Return the kind of credential that the text holds, or "" if it holds none."""
        if len(text) < _MIN_CREDENTIAL_LENGTH:
            return ""
        if (what := self._classified.get(text)) is None:
            what, rest = "", text
            while found := find_credential(rest):
                self.secrets.append(rest[found.start : found.end])
                what, rest = what or found.what, rest[found.end :] if len(self.secrets) < _MAX_MASKED else ""
            self._classified[text] = what
        return what


def _distinct_texts(document: Mapping[str, Any]) -> list[str]:
    """Return every key and string of a document, and the words of each list as one text."""
    texts: list[str] = []
    pending: list[Any] = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, dict):
            texts += value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
            if all(isinstance(item, str) for item in value):
                texts.append(" ".join(value))
    return list(dict.fromkeys(texts))


def _text_of(value: Any) -> str:
    """Return the text of a value with `${x}` for each reference, which is never taken for a credential."""
    if isinstance(value, Expression | Pieces):
        parts = value.nodes if isinstance(value, Expression) else value.parts
        return "".join(part if isinstance(part, str) else "${x}" for part in parts)
    return value if isinstance(value, str) else ""
