"""The name of a resource in a stack, such as `endpoint.api`, `pod.worker[0]` or `module.chat.endpoint.api`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

KEY = r"[\w-]+"
"""The pattern for the key of a resource, a module or an instance."""

MODULE = "module"
"""The word that takes the place of a kind in the address of a module call, such as `module.chat`."""

_ADDRESS = re.compile(rf"((?:module\.{KEY}(?:\[{KEY}\])?\.)*)(\w+)\.({KEY})(?:\[({KEY})\])?")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


class Address(str):
    """An address that has been parsed. Its parts are attributes, so that no other code splits the text.

    It is a string too, and equal to its text, because state files, JSON output and messages all use the text.
    """

    __slots__ = ("instance", "key", "kind", "module")

    module: tuple[str, ...]
    """The modules that contain the resource, outermost first."""
    kind: str
    key: str
    instance: int | str | None
    """The instance's index or name, when one table declares several resources."""

    def __new__(cls, text: str) -> Address:
        """Raises ValueError if the text is not an address. Use `parse` for what a user typed."""
        if (address := _parse(text)) is None:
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
        """The name in a link field: `worker[0]` for `pod.worker[0]`. Inside a module, it is the whole address."""
        return str(self) if self.module else self.step

    @property
    def step(self) -> str:
        """The key together with the instance, such as `worker[0]`."""
        return self.key + _brackets(self.instance)

    @property
    def declaration(self) -> Address:
        """The address without any instance, including those of its modules. It names one table in one file."""
        return Address.of(self.kind, self.key, None, (step.partition("[")[0] for step in self.module))

    @property
    def calls(self) -> list[Address]:
        """The addresses of the module calls that contain the resource, outermost first."""
        if not self.module:
            return []
        return [Address(f"{prefix_of(self.module[:at])}{MODULE}.{step}") for at, step in enumerate(self.module)]

    def inside(self, module: tuple[str, ...]) -> Address:
        """Return the full address, given that this one was written inside `module`."""
        return Address(prefix_of(module) + self) if module else self

    def with_instance(self, instance: int | str | None) -> Address:
        if instance == 0:
            # The loader asks this of every resource, and the result needs no parsing.
            return _new(f"{self.table}[0]", self.module, self.kind, self.key, 0)
        return Address.of(self.kind, self.key, instance, self.module)

    def matches(self, patterns: Iterable[str]) -> bool:
        """Whether any pattern matches.

        `*` and `?` are wildcards, and brackets are literal. A table or a module matches everything that it declares.
        """
        names = [self, self.table]
        if self.module:
            names += [form for each in (self, *self.calls) for form in (each, each.table, each.declaration)]
        return any(_glob(pattern).fullmatch(name) for pattern in patterns for name in names)


def prefix_of(module: Iterable[str]) -> str:
    """Return the prefix of all addresses in a module."""
    return "".join(f"{MODULE}.{step}." for step in module) if module else ""


def _brackets(instance: int | str | None) -> str:
    return "" if instance is None else f"[{instance}]"


@lru_cache(maxsize=65536)
def _parse(text: str) -> Address | None:
    if not (match := _ADDRESS.fullmatch(text)):
        return None
    modules, kind, key, instance = match.groups()
    is_index = instance and _INDEX.fullmatch(instance)
    steps = tuple(modules.split(".")[1::2]) if modules else ()
    return _new(text, steps, kind, key, int(instance) if is_index else instance)


def _new(text: str, module: tuple[str, ...], kind: str, key: str, instance: int | str | None) -> Address:
    address = str.__new__(Address, text)
    address.module, address.kind, address.key, address.instance = module, kind, key, instance
    return address


@lru_cache(maxsize=1024)
def _glob(pattern: str) -> re.Pattern[str]:
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split("*"))
    # Atomic groups keep a pattern with many stars from taking exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))
