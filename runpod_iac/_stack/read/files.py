"""Reading text, TOML and env files however an editor or a shell has saved them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli

from runpod_iac._errors import Problem, StackError
from runpod_iac._files import display_path
from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack import limits
from runpod_iac._stack.read.environment import Environment
from runpod_iac._stack.read.pipes import read_bytes
from runpod_iac._text import decode

_MAX_INTEGER_BITS = 4096
_NESTED = (dict, list)
_VERY_LONG_WORD = re.compile(r"\b\w{1000}", re.ASCII)


def _refuse(path: Path, message: str, remedy: str, line: int = 0) -> StackError:
    return StackError([Problem(message, remedy, file=display_path(path), line=line)])


def read_text(path: Path, max_bytes: int) -> str:
    """Read a text file, and convert its line ends to `\\n`."""
    try:
        data = read_bytes(path, max_bytes + 1)
    except TimeoutError as error:
        raise _refuse(path, f"couldn't read it: {error}", "Save its content in a regular file.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise _refuse(path, f"couldn't read it: {reason}", "Check the path and its permissions.") from None
    if len(data) > max_bytes:
        raise _refuse(path, f"it is over the limit of {max_bytes:,} bytes", "Make it smaller.")
    try:
        return re.sub(r"\r\r*+\n?", _line_ends, decode(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refuse(path, "this is not UTF-8 or UTF-16 text", "Save the file as UTF-8.", line) from None


def _line_ends(run: re.Match[str]) -> str:
    """Converting a file twice leaves `\\r\\r\\n`, which is one line end. Each `\\r` by itself is one too."""
    return "\n" if run[0].endswith("\n") else "\n" * len(run[0])


def parse_toml(text: str) -> dict[str, Any]:
    document = tomli.loads(text, parse_float=lambda typed: Decimal(typed.replace("_", "")))
    # Python reads a hexadecimal of any length, and then refuses to print it.
    if _VERY_LONG_WORD.search(text) and any(
        isinstance(item, int) and item >> _MAX_INTEGER_BITS > 0 for level in _levels(document) for item in level
    ):
        raise ValueError("a number is too long")
    return document


def parse_if_collection(raw: Any) -> Any:
    """Parse text that spells a TOML list or table, as a variable may. Return any other value unchanged."""
    if isinstance(raw, str) and raw.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            parsed = parse_toml(f"value = {raw}")
            return raw if is_too_deep(parsed) else parsed["value"]
    return raw


def parse_toml_file(path: Path, text: str) -> dict[str, Any]:
    try:
        document = parse_toml(text)
    except tomli.TOMLDecodeError as error:
        position = error.pos
        if position >= len(text) and (opening := max(text.rfind('"""'), text.rfind("'''"))) >= 0:
            # The parser only notices at the end of the file that a long string was never closed.
            position = opening if re.search("string|'''", error.msg) else position
        number = text.count("\n", 0, position) + 1
        remedy = _toml_remedy(error.msg, text.split("\n")[number - 1])
        raise _refuse(path, f"invalid TOML: {error.msg}", remedy, number) from None
    except ValueError:
        raise _refuse(path, "invalid TOML: a number is too long", "Put it in quotes.") from None
    except RecursionError:
        document = None
    if document is None or is_too_deep(document):
        raise _refuse(path, f"it nests deeper than the limit of {limits.NESTING} levels", "Flatten it.")
    return document


def is_too_deep(value: Any) -> bool:
    return isinstance(value, dict | list) and any(depth > limits.NESTING for depth, _ in enumerate(_levels(value)))


def _levels(value: Any) -> Iterator[list[Any]]:
    level = [value]
    while level:
        yield level
        inside = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, _NESTED))
        level = [child for children in inside for child in children]


def _toml_remedy(message: str, line: str) -> str:
    # The line itself is never shown: it may hold a secret that was pasted in.
    if re.search("[\u201c\u201d\u201e\u2018\u2019\xab\xbb]", line):
        return 'This line has curly quotes. TOML needs straight quotes: "like this".'
    if re.search("[\xa0\u2000-\u200b\u202f\u3000\ufeff]", line):
        return "This line has a non-breaking or invisible space. Type an ordinary one."
    if line.lstrip().startswith("```"):
        return "This is a Markdown code fence. Remove it, and the one at the other end."
    if "twice" in message or "overwrite" in message.lower():
        return "It is declared twice. Remove one, or give it another key."
    if re.search(r"= *(True|False|TRUE|FALSE)\b", line):
        return "TOML writes `true` and `false` in lower case."
    if "\\" in line:
        return "In double quotes a backslash is written \\\\. Or use 'single quotes'."
    if re.match(r"\s*[\w.-]+\s*:", line):
        return 'TOML is written key = "value", not key: value.'
    return 'Check the quotes, commas and brackets on this line. Text needs quotes: key = "value".'


def environment(env_files: Iterable[Path], process: Mapping[str, str] | None = None) -> Environment:
    """Combine the process's variables with env files. The process wins, then the last file. Empty means unset."""
    process = os.environ if process is None else process
    if not (paths := list(env_files)):
        return Environment({name: value for name, value in process.items() if value})
    from runpod_iac._stack.read.env_files import combined

    return combined(((display_path(path), read_text(path, limits.STACK_BYTES)) for path in paths), process)
