"""Writes drafts as the tables that a person would have typed."""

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
    """Write the tables. In a named stage they go under its table, so that no other stage gets them."""
    prefix = [] if stage == DEFAULT_STAGE else ["stage", stage]
    text = "".join(f"{line}\n" for draft in drafts for line in _lines(draft, prefix))
    # JSON can hold half of a surrogate pair, but a file cannot. The trial plan notices the changed value.
    return text.encode(errors="replace").decode()


def _lines(draft: Draft, prefix: list[str]) -> Iterator[str]:
    header = dotted_key(*prefix, draft.found.kind.name, draft.key)
    yield from ("", f"[{header}]")
    if draft.why_existing:
        yield from _comment(f"Used and never changed: {draft.why_existing}.")
        yield f"existing = {to_toml(draft.name_or_id)}"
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
        yield from _comment(f"Env kept on Runpod only ({reason}): {', '.join(map(_safe_key, keys))}")


def _safe_key(env_key: str) -> str:
    # If `KEY=value` was pasted into the console as a name, the key holds the value.
    name, equals, _ = env_key.partition("=")
    return MASK if looks_like_credential("", name) else dotted_key(name + equals)


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    masked = masker.current().text(printable)
    return [f"# {line}" for line in textwrap.wrap(masked, _WIDTH, break_long_words=False, break_on_hyphens=False)]
