"""Tables as text that a person would have typed."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from runpod_iac._drafts.draft import Draft
from runpod_iac._redaction import MASK, looks_like_credential, masker
from runpod_iac._stack.model import DEFAULT_STAGE
from runpod_iac._toml.writing import assignment, dotted_key, to_toml

_WIDTH = 100


def heading(name: str, stage: str) -> str:
    return f"[stack]\nname = {to_toml(name)}\n" + ("" if stage == DEFAULT_STAGE else f"\n[stage.{dotted_key(stage)}]\n")


def tables(drafts: Iterable[Draft], stage: str) -> str:
    """Outside the default stage they go under it, so that no other stage has them and names stay as they are."""
    under = [] if stage == DEFAULT_STAGE else ["stage", stage]
    text = "".join(f"{line}\n" for draft in drafts for line in _lines(draft, under))
    # Half of a surrogate pair fits in JSON and not in a file. The trial plan sees that the value then differs.
    return text.encode(errors="replace").decode()


def _lines(draft: Draft, under: list[str]) -> Iterator[str]:
    header = dotted_key(*under, draft.found.kind.name, draft.key)
    yield from ("", f"[{header}]")
    if draft.existing:
        yield from _comment(f"Used and never changed: {draft.existing}.")
        yield f"existing = {to_toml(draft.handle)}"
        return
    table: dict[str, Any] = {}
    for path, value in draft.fields.items():
        key, dot, member = path.partition(".")
        table[key] = table.get(key, {}) | {member: value} if dot else value
    keyed = {spec.path: table.pop(spec.path) for spec in draft.found.kind.fields if spec.keys and spec.path in table}
    for key, value in table.items():
        yield assignment(key, value, _WIDTH)
    for path, reason in draft.ignored.items():
        yield from _comment(f"`{path}` is left as it is on Runpod: {reason}.")
    if draft.ignored:
        yield assignment("ignore", list(draft.ignored), _WIDTH)
    for name, keys in keyed.items():
        yield from ("", f"[{header}.{name}]")
        for key, value in keys.items():
            yield assignment(key, value, _WIDTH)
    for reason, keys in draft.kept_env.items():
        yield from _comment(f"Env kept on Runpod only ({reason}): {', '.join(map(_named, keys))}")


def _named(env_key: str) -> str:
    # A line that was pasted whole into the console's name box has its value in the key.
    name, equals, _ = env_key.partition("=")
    return MASK if looks_like_credential("", name) else dotted_key(name + equals)


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    masked = masker.current().text(printable)
    return [f"# {line}" for line in textwrap.wrap(masked, _WIDTH, break_long_words=False, break_on_hyphens=False)]
