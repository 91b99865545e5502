"""Tables as text that a person would have typed."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tomli_w

from runpod_iac._drafts.draft import Draft
from runpod_iac._redaction import MASK, looks_like_credential, masker
from runpod_iac._stack.model import DEFAULT_STAGE

_WIDTH = 100


def inline(value: object) -> str:
    """One line of TOML."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def heading(name: str, stage: str) -> str:
    return f"[stack]\nname = {inline(name)}\n" + ("" if stage == DEFAULT_STAGE else f"\n[stage.{_key(stage)}]\n")


def tables(drafts: Iterable[Draft], stage: str) -> str:
    """Outside the default stage they go under it, so that no other stage has them and names stay as they are."""
    under = [] if stage == DEFAULT_STAGE else ["stage", stage]
    text = "".join(f"{line}\n" for draft in drafts for line in _lines(draft, under))
    # Half of a surrogate pair fits in JSON and not in a file. The trial plan sees that the value then differs.
    return text.encode(errors="replace").decode()


def _lines(draft: Draft, under: list[str]) -> Iterator[str]:
    header = ".".join(map(_key, [*under, draft.found.kind.name, draft.key]))
    yield from ("", f"[{header}]")
    if draft.existing:
        yield from _comment(f"Used and never changed: {draft.existing}.")
        yield f"existing = {inline(draft.handle)}"
        return
    table: dict[str, Any] = {}
    for path, value in draft.fields.items():
        key, dot, member = path.partition(".")
        table[key] = table.get(key, {}) | {member: value} if dot else value
    keyed = {spec.path: table.pop(spec.path) for spec in draft.found.kind.fields if spec.keys and spec.path in table}
    for key, value in table.items():
        yield from _assignment(key, value)
    for path, reason in draft.ignored.items():
        yield from _comment(f"`{path}` is left as it is on Runpod: {reason}.")
    if draft.ignored:
        yield from _assignment("ignore", list(draft.ignored))
    for name, keys in keyed.items():
        yield from ("", f"[{header}.{name}]")
        for key, value in keys.items():
            yield from _assignment(key, value)
    for reason, keys in draft.kept_env.items():
        yield from _comment(f"Env kept on Runpod only ({reason}): {', '.join(map(_named, keys))}")


def _assignment(key: str, value: Any) -> list[str]:
    line = f"{_key(key)} = {inline(value)}"
    if len(line) > _WIDTH and isinstance(value, list):
        return [f"{_key(key)} = [", *(f"    {inline(item)}," for item in value), "]"]
    return [line]


def _named(env_key: str) -> str:
    # A line that was pasted whole into the console's name box has its value in the key.
    name, equals, _ = env_key.partition("=")
    return MASK if looks_like_credential("", name) else _key(name + equals)


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    masked = masker.current().text(printable)
    return [f"# {line}" for line in textwrap.wrap(masked, _WIDTH, break_long_words=False, break_on_hyphens=False)]
