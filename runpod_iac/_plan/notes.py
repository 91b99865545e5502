"""Remarks that change nothing."""

from __future__ import annotations

from collections import defaultdict


class Notes:
    """Collects remarks. One that holds for many resources is said once, with their addresses."""

    _NAMED = 5

    def __init__(self) -> None:
        self._addresses: dict[str, list[str]] = defaultdict(list)

    def add(self, text: str, address: str = "") -> None:
        self._addresses[text] += [address] if address else []

    def lines(self) -> list[str]:
        return [self._line(text, addresses) for text, addresses in self._addresses.items()]

    def _line(self, text: str, addresses: list[str]) -> str:
        more = f" and {len(addresses) - self._NAMED} more" if len(addresses) > self._NAMED else ""
        return f"{', '.join(addresses[: self._NAMED])}{more}: {text}" if addresses else text
