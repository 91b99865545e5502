"""The ports that a container exposes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, as_text, describe, typed
from runpod_iac._kinds.field_types.values import ListOf, ValueType

_MAX_PORT = 65535
_FIRST_SYMMETRIC = 70000
"""From here up, a TCP number asks Runpod for a port that has the same number inside and outside."""
_CAUSES = (
    (
        r"(?:[\d.]++:)?\d++:(\d{1,5})(?:/\w++)?",
        "is Docker's HOST:CONTAINER form, and Runpod chooses the outside port itself",
    ),
    (r"(\d{1,5})-\d++(?:/\w++)?", "is a range, and Runpod takes ports one by one"),
    (r"(\d{1,5})/(?:https|wss?)", "names a protocol that Runpod's proxy adds by itself"),
    (r":?(\d{1,5})", "is not a port with a protocol"),
)


class Port(ValueType):
    """`NUMBER/PROTOCOL`."""

    label = "ports"

    def parse(self, raw: Any) -> str:
        text = as_text(raw).strip().lower()
        if port := re.fullmatch(r"0*([1-9]\d{0,5})/(http|tcp|udp)", text):
            return f"{port[1]}/{port[2]}"
        for pattern, cause in _CAUSES:
            if (near := re.fullmatch(pattern, text)) and int(near[1]):
                raise BadValueError(
                    f'{describe(raw)} {cause}; write "{near[1]}/http" or "{near[1]}/tcp"',
                    "An `http` port gets an HTTPS address, and a `tcp` port a public IP address and number.",
                )
        raise BadValueError(f"{describe(raw)} is not a port with a protocol", 'Write "8000/http" or "22/tcp".')

    def from_wire(self, value: Any) -> Any:
        return (typed(value, str) or "").strip().lower() or None


class Ports(ListOf):
    """A set of ports."""

    def __init__(self) -> None:
        super().__init__(Port(), commas=True)

    def loose_form(self, value: Any) -> Any:
        # Runpod has been seen to add these two ports when it was sent none.
        return None if set(value) == {"8888/http", "22/tcp"} else super().loose_form(value)


def mistakes(ports: list[str]) -> Iterator[Finding]:
    for port in ports:
        number, _, protocol = port.partition("/")
        if protocol == "udp":
            yield Finding("ports", f'"{port}" cannot be exposed, as Runpod has no UDP', "Remove it, or use `tcp`.")
        elif number.isdecimal() and int(number) > _MAX_PORT and (protocol != "tcp" or int(number) < _FIRST_SYMMETRIC):
            yield Finding(
                "ports",
                f'"{port}" is above the highest port, {_MAX_PORT}',
                f"Use a lower one. Only `tcp` takes {_FIRST_SYMMETRIC} and up, which asks for a symmetric port.",
            )
        elif port == "22/http":
            yield Finding("ports", "SSH does not work through an `http` port", 'Write "22/tcp".', is_warning=True)
