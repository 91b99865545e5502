"""The name of a resource in a stack, such as `endpoint.api`, `pod.worker[0]` or `module.chat.endpoint.api`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

KEY = r"[\w-]+"
"""What a user may call a resource, a module or an instance."""

MODULE = "module"
"""Stands in place of a kind in the address of a module's call, such as `module.chat`."""

_ADDRESS = re.compile(rf"((?:module\.{KEY}(?:\[{KEY}\])?\.)*)(\w+)\.({KEY})(?:\[({KEY})\])?")


class Address(str):
    """An address that has been parsed. Its parts are attributes, so that no other code splits the text.

    It is a string too, and equal to its text, because state files, JSON output and messages all use the text.
    """

    __slots__ = ("instance", "key", "kind", "module")

    module: tuple[str, ...]
    """The modules that it is in, outermost first."""
    kind: str
    key: str
    instance: int | str | None
    """Its index or its name, when one table declares several resources."""

    def __new__(cls, text: str) -> Address:
        """Raises ValueError if the text is not an address. Use `parse` for what a user typed."""
        if (address := cls.parse(text)) is None:
            raise ValueError(f"{text!r} is not an address")
        return address

    @staticmethod
    def parse(text: str) -> Address | None:
        return text if isinstance(text, Address) else _parse(text)

    @classmethod
    def of(cls, kind: str, key: str, instance: int | str | None = None, module: Iterable[str] = ()) -> Address:
        return cls(f"{prefix_of(module)}{kind}.{key}{_brackets(instance)}")

    @property
    def table(self) -> Address:
        """The address of the table that declares it: `pod.worker` for `pod.worker[0]`."""
        return self if self.instance is None else self.with_instance(None)

    @property
    def link(self) -> str:
        """How a link field of the stack file names it: `worker[0]` for `pod.worker[0]`. In a module it is all of it."""
        return str(self) if self.module else self.step

    @property
    def step(self) -> str:
        """Its key with its instance."""
        return self.key + _brackets(self.instance)

    @property
    def declaration(self) -> Address:
        """With every instance left out, also those of its modules. It names one table of one file."""
        return Address.of(self.kind, self.key, None, (step.partition("[")[0] for step in self.module))

    @property
    def calls(self) -> list[Address]:
        """The calls of the modules that it is in, outermost first."""
        return [Address(f"{prefix_of(self.module[:at])}{MODULE}.{step}") for at, step in enumerate(self.module)]

    def inside(self, module: tuple[str, ...]) -> Address:
        """The address that this one stands for when that module says it."""
        return Address(prefix_of(module) + self) if module else self

    def with_instance(self, instance: int | str | None) -> Address:
        return Address.of(self.kind, self.key, instance, self.module)

    def matches(self, patterns: Iterable[str]) -> bool:
        """In a pattern `*` and `?` are wild and brackets are not. A table or a module means all that it declares."""
        names = [self, self.table]
        if self.module:
            names += [form for each in (self, *self.calls) for form in (each, each.table, each.declaration)]
        return any(_glob(pattern).fullmatch(name) for pattern in patterns for name in names)


def prefix_of(module: Iterable[str]) -> str:
    """What the addresses in a module start with."""
    return "".join(f"{MODULE}.{step}." for step in module)


def _brackets(instance: int | str | None) -> str:
    return "" if instance is None else f"[{instance}]"


@lru_cache(maxsize=65536)
def _parse(text: str) -> Address | None:
    if not (match := _ADDRESS.fullmatch(text)):
        return None
    modules, kind, key, instance = match.groups()
    address = str.__new__(Address, text)
    address.module, address.kind, address.key = tuple(modules.split(".")[1::2]), kind, key
    address.instance = int(instance) if instance and re.fullmatch(r"0|[1-9][0-9]{0,8}", instance) else instance
    return address


@lru_cache(maxsize=1024)
def _glob(pattern: str) -> re.Pattern[str]:
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split("*"))
    # Atomic groups keep a pattern with many stars from taking exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))
