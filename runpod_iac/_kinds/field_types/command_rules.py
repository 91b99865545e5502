"""Mistakes in what a container runs. No message quotes a command, because it may hold a secret."""

from __future__ import annotations

import re
from collections.abc import Iterator

from runpod_iac._kinds.field_types.commands import (
    PATHS,
    SCRIPT_RUNNER,
    WordsFromText,
    args_for,
    is_task_script,
    json_list,
    words_of,
)
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.words import (
    Piece,
    has_unclosed_quote,
    pieces,
    pieces_by_word,
    script_has_unclosed_quote,
    script_position,
)

_MAX_ARGS_LENGTH = 4000
"""Users report this limit for Runpod's older APIs. It is not confirmed for REST v2, so it gives only a warning."""

_OPERATOR = re.compile(r"&&|\|\||>>|[|;&<>]")
_EXPANSION = re.compile(r"\\.|(\$\(|`)|(\$[\w{@*?$!#])", re.DOTALL)
_ASSIGNMENT = re.compile(r"\s*+[A-Z_][A-Z0-9_]*+=")
_TYPESET = re.compile("\\A[\u2013\u2014]|(?:\\A|=)[\u2018\u201c]|\xa0")
_OTHER_INTERPRETER = re.compile(r"\s*+#!(?![^\n]*\b(ba|da|a)?sh\b)")
_USE_SCRIPT = "Runpod starts a command without a shell. Use `script` for shell code, or a list to pass it on as it is."


def conflicts(values: Values) -> Iterator[Finding]:
    for other in ("command", "entrypoint"):
        if "script" in values and other in values:
            yield Finding(
                "script",
                f"it has both `script` and `{other}`",
                f'Keep one. To drop an inherited one: unset = ["{other}"].',
                involves=(other,),
            )


def mistakes(values: Values, *, is_task: bool) -> Iterator[Finding]:
    """Find the mistakes in the three fields. `values` must already have passed through `interpret`."""
    entrypoint, command = values.get("entrypoint") or [], values.get("command")
    if "script" in values:
        yield from _in_script("script", values["script"])
    if isinstance(entrypoint, WordsFromText):
        yield from _in_text("entrypoint", entrypoint.text, [])
    if is_task and is_task_script(values):
        yield from _in_script("command", str(command))
    elif isinstance(command, WordsFromText) and script_position(entrypoint) == len(entrypoint):
        yield from _in_script("command", command[0] if len(command) == 1 else command.text)
    elif isinstance(command, str | WordsFromText):
        yield from _in_text("command", command if isinstance(command, str) else command.text, entrypoint)
    if not (is_task and is_task_script(values)):
        yield from _in_words(entrypoint, command)
    if tuple(entrypoint) == SCRIPT_RUNNER and not is_task:
        yield Finding("entrypoint", "this is the entrypoint that rpctl gives a script", "Write the code in `script`.")
    for path in PATHS:
        text = values[path] if isinstance(values.get(path), str) else " ".join(values.get(path) or [])
        if "\0" in text:
            yield Finding(path, f"`{path}` holds a NUL character, which no program can be given", "Remove it.")
        if "RUNPOD_SECRET_" in text and "{{" in text:
            yield Finding(
                path,
                f"`{path}` names a secret, and Runpod fills those in only in `env`",
                "Put it in `env`, and read that variable in the program or in a `script`.",
                is_warning=True,
            )
    if (length := len(args_for(values))) > _MAX_ARGS_LENGTH:
        path, *others = (path for path in PATHS if path in values)
        yield Finding(
            path,
            f"`{path}` comes to {length:,} characters, and Runpod may refuse more than {_MAX_ARGS_LENGTH:,}",
            "Move the code into the image or onto a volume.",
            is_warning=True,
            involves=tuple(others),
        )


def _in_words(entrypoint: list[str], command: str | list[str] | None) -> Iterator[Finding]:
    """Mistakes that show only once the entrypoint and the command are put together."""
    words = [*entrypoint, *words_of(command)]
    path, involves = ("command", ("entrypoint",)) if command else ("entrypoint", ())
    script = script_position(words)
    # A script of one bare word cannot read the words after it, which the shell keeps in $0, $1 and so on.
    if script is not None and words[script + 1 :] and re.fullmatch(r"[\w./-]+", words[script]):
        message = f"`{path}` has several words after a shell's `-c`, and the shell runs only the first"
        yield Finding(path, message, "Make them one word, or use `script`.", is_warning=True, involves=involves)
    elif words[:2] in (["docker", "run"], ["podman", "run"]):
        message = f"`{path}` is a whole `docker run`, and Runpod starts the container itself"
        remedy = "Keep only what follows the image's name. Its options go in `env`, `ports` and the other fields."
        yield Finding(path, message, remedy, is_warning=True, involves=involves)


def _unclosed(path: str) -> Finding:
    remedy = "Close it, or put a backslash before it. In a list, words need no quotes."
    involves = ("entrypoint",) if path == "command" else ()
    return Finding(path, f"`{path}` has an unclosed quote", remedy, involves=involves)


def _in_script(path: str, script: str) -> Iterator[Finding]:
    if script_has_unclosed_quote(script):
        yield _unclosed(path)._replace(remedy="Close it, or put a backslash before it.")
    if re.search(r"\$\$[A-Z][A-Z_]", script):
        message = f"`{path}` has `$$` before a name, as in a Compose file, and a shell reads that as its process id"
        yield Finding(path, message, "Write one `$`.", is_warning=True)
    if "\r\n" in script:
        message = f"`{path}` has Windows line ends, and a shell takes each `\\r` as part of a word"
        yield Finding(path, message, "End its lines with `\\n` alone.", is_warning=True)
    if _OTHER_INTERPRETER.match(script):
        message = f"`{path}` is run by bash or sh, whatever its `#!` line says"
        yield Finding(path, message, 'For another language, write command = ["python", "-c", "..."].', is_warning=True)


def _in_text(path: str, text: str, entrypoint: list[str]) -> Iterator[Finding]:
    if json_list(text) is not None:
        return
    if has_unclosed_quote(text):
        yield _unclosed(path)
        return
    involves = ("entrypoint",) if path == "command" else ()
    if syntax := list(dict.fromkeys(_shell_syntax(text, entrypoint))):
        message = f"`{path}` has shell syntax that no shell will see: {', '.join(syntax)}"
        yield Finding(path, message, _USE_SCRIPT, is_warning=True, involves=involves)
    for mistake, remedy in dict(_typing_mistakes(text)).items():
        yield Finding(path, f"`{path}` has {mistake}", remedy, is_warning=True)


def _shell_syntax(text: str, entrypoint: list[str]) -> Iterator[str]:
    if not entrypoint and _ASSIGNMENT.match(text):
        yield "`NAME=value` before the program"
    script = script_position([*entrypoint, *words_of(str(text))])
    for position, word in enumerate(pieces_by_word(text), len(entrypoint)):
        if word[0].kind == "bare" and word[0].text.startswith("~/"):
            yield "`~`"
        # A word that is a shell's script is read by that shell, so shell syntax in it is fine.
        for piece in word if position != script else ():
            if piece.kind == "bare":
                yield from (f"`{operator}`" for operator in _OPERATOR.findall(piece.text))
            if piece.kind in ("bare", "double"):
                for substitution, variable in _EXPANSION.findall(piece.text):
                    yield from ["`$(...)`"] if substitution else ["`$VAR`"] if variable else []
    has_words = is_new_line = False
    for piece in pieces(text):
        if piece.kind == "space":
            is_new_line |= has_words and "\n" in piece.text
        elif piece.kind != "comment":
            # One option a line is a common way to write a single command.
            if is_new_line and not piece.text.startswith("-"):
                yield "a second command on a new line"
            has_words, is_new_line = True, False


def _typing_mistakes(text: str) -> Iterator[tuple[str, str]]:
    """Yield a description and a remedy for text that splits without an error, but probably not as the user meant."""
    if re.match(r"\s*+(CMD|ENTRYPOINT)\s", text):
        yield "a Dockerfile's keyword at its start", "Write only what follows the keyword."
    if re.match(r"""\s*+\[\s*+(?:['"][^'"]*+['"]|[\w./-]++)(?:,|\])""", text):
        yield "the brackets of a list, but is not valid JSON", "Write a TOML list, with no quotes around it."
    earlier = Piece("space", "\n")
    for piece in pieces(text):
        is_line_end = piece.kind == "space" and "\n" in piece.text
        if piece == ("bare", "\\") or (is_line_end and earlier == ("escaped", " ")):
            yield "a backslash that joins no lines", "Remove it, or the spaces after it."
        elif piece.kind == "comment" and piece.text[1:2].strip() and "\n" not in earlier.text:
            yield "a word that starts with `#`, so the rest of its line is a comment", "To keep it, put it in quotes."
        elif piece.kind == "bare" and _TYPESET.search(piece.text):
            yield "a long dash, a curly quote or a non-breaking space", "Type the plain character, or quote the word."
        earlier = piece
