"""What a container runs: `command`, `entrypoint` and `script`, and the one field `args` in which Runpod keeps them.

Runpod gives the words of a command to the image's ENTRYPOINT, and uses no shell.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.env import is_typed_credential, typed_credential
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, as_text, describe, typed
from runpod_iac._kinds.field_types.values import DisplayNames, Values, ValueType
from runpod_iac._kinds.field_types.words import has_unclosed_quote, script_position, split, split_simply
from runpod_iac._redaction.shapes import without_credentials

PATHS = ("command", "entrypoint", "script")

SCRIPT_RUNNER = ("/bin/sh", "-c", 'command -v bash >/dev/null && exec bash -c -- "$1"; exec /bin/sh -c -- "$1"', "sh")
"""The entrypoint of a `script`. A live script is recognised by it, so any change would be drift for every user."""

_PLAIN_WORDS = re.compile(r"[\w@%+=:,./-]++(?: [\w@%+=:,./-]++)*+", re.ASCII)
"""Matches text that gives the same words however it is split."""


class StoredText(str):
    """A string that Runpod holds and splits by itself. It is sent back unchanged when a write is undone."""


class WordsFromText(list[str]):
    """Words that the stack gave as one string, which is kept so that its quoting can be checked."""

    text = ""

    @classmethod
    def of(cls, text: str, words: list[str]) -> WordsFromText:
        made = cls(words)
        made.text = text
        return made


def words_of(command: str | list[str] | None) -> list[str]:
    if isinstance(command, StoredText):
        return split_simply(command)
    if isinstance(command, str):
        return split(command) if (listed := json_list(command)) is None else listed
    return list(command or [])


def _json(text: str, opening: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(opening) else None
    except (ValueError, RecursionError):
        return None


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def json_list(text: str) -> list[str] | None:
    """Parse text such as `["python", "app.py"]`, which is how a Dockerfile or a variable writes a list."""
    return parsed if _is_words(parsed := _json(text, "[")) else None


def _exec_form(args: str) -> Json | None:
    """Runpod stores a command as a string to split, or as JSON text with `cmd` and `entrypoint`."""
    parsed: Json | None = _json(args, "{")
    if not parsed or not set(parsed) <= {"cmd", "entrypoint"}:
        return None
    return parsed if all(_is_words(words or []) for words in parsed.values()) else None


class _CommandType(ValueType):
    """The base type of `command`, `entrypoint` and `script`."""

    is_text = True

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterator[Finding]:
        if not is_secret and is_typed_credential("", value if isinstance(value, str) else " ".join(value)):
            yield typed_credential(path, "NAME")

    def hide_credentials(self, shown: Any) -> Any:
        return without_credentials(shown)


class Command(_CommandType):
    """A list of words, or a string that is compared by the words that it splits into."""

    label = "text or list"

    def parse(self, raw: Any) -> Any:
        if isinstance(raw, list):
            return [as_text(word) for word in raw] or None
        if not isinstance(raw, str):
            raise BadValueError(f"expected a command, not {describe(raw)}", "Write a string or a list of strings.")
        if _exec_form(raw):
            raise BadValueError("this is Runpod's JSON form of a command", "Use `command` and `entrypoint` lists.")
        return raw if raw.strip() else None

    def schema(self) -> Json:
        return {"type": ["string", "array"], "items": {"type": ["string", "number", "boolean"]}}

    def live_form(self, value: Any) -> Any:
        return words_of(value)

    def show(self, value: Any, names: DisplayNames) -> Any:
        words = words_of(value)
        return str(value) if isinstance(value, str) and words_of(str(value)) == words else words


class Entrypoint(Command):
    """Always a list, though a stack may give it as a string."""

    label = "list"

    def parse(self, raw: Any) -> Any:
        value = super().parse(raw)
        return WordsFromText.of(value, words_of(value)) if isinstance(value, str) else value


class Script(_CommandType):
    """Shell code, kept exactly as it is written."""

    def parse(self, raw: Any) -> str | None:
        if not isinstance(raw, str):
            remedy = "Write one string. For several lines, put ''' before and after them."
            raise BadValueError(f"expected a script, not {describe(raw)}", remedy)
        return raw if raw.strip() else None

    def loose_form(self, value: Any) -> Any:
        return value.strip()


def is_task_script(values: Values) -> bool:
    """Whether a task's `command` is a script. A string is a script when there is no entrypoint."""
    command = values.get("command")
    return isinstance(command, str) and not values.get("entrypoint") and not json_list(command)


def interpret(values: Values) -> Values:
    """After an entrypoint that ends in a shell's `-c`, a string is that shell's script, and so one word."""
    command, entrypoint = values.get("command"), values.get("entrypoint")
    if "command" not in values and "entrypoint" not in values:
        return dict(values)
    # A string that holds only a comment has no words, and counts as absent.
    interpreted = {
        path: value for path, value in values.items() if path not in ("command", "entrypoint") or words_of(value)
    }
    if isinstance(command, str) and entrypoint and script_position(entrypoint) == len(entrypoint):
        words = words_of(command)
        if json_list(command) is None:
            interpreted["command"] = WordsFromText.of(command, words if len(words) == 1 else [str(command)])
    return interpreted


def is_overridden(path: str, own: Values) -> bool:
    """Whether a resource's `own` fields replace this field of its template."""
    if path == "script":
        return bool(own.get("command") or own.get("entrypoint"))
    return path in PATHS and bool(own.get("script"))


def task_words(values: Values) -> list[str]:
    """The program and the arguments that a task runs, in place of the image's ENTRYPOINT and CMD."""
    if script := values.get("script") or (is_task_script(values) and values["command"]):
        return [*SCRIPT_RUNNER, script]
    interpreted = interpret(values)
    return [*interpreted.get("entrypoint", []), *words_of(interpreted.get("command"))]


def read_args(raw: Json) -> Values:
    """Read `command`, `entrypoint` and `script` from an object that Runpod reported."""
    args = typed(raw.get("args"), str) or ""
    form = _exec_form(args)
    if args.strip() and form is None:
        return {"command": StoredText(args), "entrypoint": None, "script": None}
    form = form or raw
    command, entrypoint = form.get("cmd") or [], form.get("entrypoint") or []
    if (command or entrypoint) and not (_is_words(command) and _is_words(entrypoint)):
        raise TypeError("`cmd` and `entrypoint` must be lists of text")
    if tuple(entrypoint) == SCRIPT_RUNNER and len(command) == 1 and command[0].strip():
        return {"command": None, "entrypoint": None, "script": command[0]}
    return {"command": command or None, "entrypoint": entrypoint or None, "script": None}


def args_for(values: Values, written: Collection[str] = PATHS) -> str:
    """Build `args` from the three fields. Every API version accepts it, and a single field changes atomically.

    In an update, `values` also holds live values. A command that is being written then replaces a live script.
    """
    command, entrypoint, script = (values.get(path) for path in PATHS)
    if script and ("script" in written or not (command or entrypoint)):
        command, entrypoint = [script], list(SCRIPT_RUNNER)
    is_safe_as_text = isinstance(command, StoredText) or (isinstance(command, str) and _PLAIN_WORDS.fullmatch(command))
    if is_safe_as_text and not entrypoint:
        return str(command)
    # Reports disagree on how Runpod treats quotes in a string, but agree that it keeps the words of a list whole.
    form = {key: words for key, words in (("entrypoint", entrypoint), ("cmd", words_of(command))) if words}
    return json.dumps(form, separators=(",", ":"), ensure_ascii=False) if form else ""


def refuse_unclosed_quote(values: Values) -> None:
    """The plan has the same check, but it cannot see a value that becomes known only during the apply."""
    command = values.get("command")
    if type(command) is str and json_list(command) is None and has_unclosed_quote(command):
        raise BadValueError("`command` has an unclosed quote", "Close it, or write the words as a list.")
