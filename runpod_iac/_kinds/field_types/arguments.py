"""Appends the words after `rpctl run ... --` to a task's command.

The words never become part of a script's text. They are the shell's arguments, which the script reads as "$@".
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.commands import SCRIPT_RUNNER
from runpod_iac._kinds.field_types.words import script_position

_RUNNER_WITH_ARGUMENTS = tuple(word.replace('"$1"', '"$@"') for word in SCRIPT_RUNNER)
_SHELL_NAME = "sh"
"""A shell takes the first word after its script as $0."""

_WORD = r"""(?:(?!\$\(|\\\r?\n)(?:'[^']*+'|"(?:[^"\\]++|\\.)*+"|`[^`]*+`|\$\{[^}]*+\}|\\.|[^\s;&|()<>'"`\\]))++"""
_TOKEN = re.compile(
    r"(?P<space>[^\S\n]++|\\\r?\n|#[^\n]*+)"
    rf"|<<-?+[ \t]*+(?P<document>{_WORD})"
    r"|(?P<redirect>[0-9&]?(?:<<<|[<>][>&|]?+)(?!\())"
    r"|(?P<operator>[\n;&|)]|[$<>]?\()"
    rf"|(?P<word>{_WORD})|(?P<other>.)",
    re.DOTALL,
)
_LITERAL = re.compile(r"""\\.|'[^']*+'|("(?:[^"\\]++|\\.)*+")""", re.DOTALL)
_ARGUMENT = re.compile(r"\$\{?[1-9@*]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+\+?=")
_FUNCTION = re.compile(r"(\)|\bfunction\s++\S++)\s*+\Z")
_TAKES_NO_WORDS = ("fi", "done", "esac", "}", "[", "[[", "eval", "exit", "wait")


def with_arguments(words: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """`words` are the program and the arguments that the task runs without any."""
    if not arguments:
        return list(words)
    if tuple(words[:-1]) == SCRIPT_RUNNER:
        return [*_RUNNER_WITH_ARGUMENTS, _reading_arguments(words[-1]), _SHELL_NAME, *arguments]
    script = script_position(words)
    if script is None:
        return [*words, *arguments]
    if script == len(words):
        message = "The task's command ends in a shell's `-c`, so the words after -- would be run as shell code."
        raise RpctlError(message, "Name the program in `command`, and pass only its arguments.")
    name, *own = words[script + 1 :] or [_SHELL_NAME]
    return [*words[:script], _reading_arguments(words[script]), name, *own, *arguments]


def _reading_arguments(script: str) -> str:
    """Add "$@" to the last command, unless the script already reads its arguments."""
    command: list[str] = []
    outer: list[list[str] | None] = []
    """For each open parenthesis, the command that goes on after it. None if it is a subshell's."""
    end, takes_words, functions, is_target = 0, False, list[bool](), False
    for kind, text, start in _tokens(script):
        if kind in ("word", "body") and not any(functions) and _reads_arguments(text, has_quotes=kind == "word"):
            return script
        if kind == "operator" and text.endswith("("):
            outer.append(None if text == "(" else command or [text])
            command = []
        elif text == ")" and kind == "operator":
            resumed = outer.pop() if outer else None
            command, end = resumed or ["}"], start + 1
            takes_words = _takes_words(command)
        elif kind == "operator":
            command = []
        elif kind == "redirect":
            is_target = True
        elif kind == "word":
            if text == "{":
                functions.append(bool(_FUNCTION.search(script, max(start - 200, 0), start)))
                command = []
            elif not is_target:
                command.append(text)
            if command == ["}"] and text == "}" and functions:
                functions.pop()
            end, takes_words, is_target = start + len(text), _takes_words(command), False
    if not takes_words:
        raise RpctlError(
            "The task's script does not end in a command that can take the words after --.",
            'Write "$@" in the script where they belong.',
        )
    return f'{script[:end]} "$@"{script[end:]}'


def _takes_words(command: Sequence[str]) -> bool:
    """After assignments alone, the first of the words would be run as a program."""
    program = next((word for word in command if not _ASSIGNMENT.match(word)), None)
    return program is not None and program not in _TAKES_NO_WORDS and list(command) != ["exec"]


def _reads_arguments(text: str, *, has_quotes: bool) -> bool:
    expanded = _LITERAL.sub(lambda found: found[1] or "", text) if has_quotes else text
    return bool(_ARGUMENT.search(re.sub(r"\\.|\$\$", "", expanded)))


def _tokens(script: str) -> Iterator[tuple[str, str, int]]:
    """Yield the kind, text and position of each token. A here-document that the shell expands is one `body`."""
    position, documents = 0, list[str]()
    while found := _TOKEN.match(script, position):
        kind, position = str(found.lastgroup), found.end()
        if kind == "document":
            documents.append(found[kind])
        elif kind != "space":
            yield kind, found[0], found.start()
        while documents and found[0] == "\n":
            delimiter = documents.pop(0)
            bare = re.sub(r"""['"\\]""", "", delimiter)
            last = re.compile(rf"^\t*+{re.escape(bare)}$", re.MULTILINE).search(script, position)
            start, position = position, last.end() if last else len(script)
            if bare == delimiter:
                yield "body", script[start:position], start
