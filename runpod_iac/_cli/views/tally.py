"""The progress of a large run, with many addresses to a line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from runpod_iac._cli.terminal import line, paint
from runpod_iac._cli.views.layout import flowed


class Tally:
    """Collects what has happened to which addresses, until it is asked for the lines that say so."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._done: dict[str, list[str]] = defaultdict(list)
        self._notes: dict[str, list[str]] = defaultdict(list)

    def add_done(self, word: str, address: str) -> None:
        self._counts[word] += 1
        self._done[word].append(address)

    def add_note(self, message: str, address: str) -> None:
        self._notes[message].append(address)

    @property
    def so_far(self) -> str:
        """Another thread may ask while this grows."""
        return ", ".join(f"{count} {word}" for word, count in dict(self._counts).items())

    def take_lines(self, width: int) -> list[str]:
        """For everything since the last call."""
        lines = list(self._lines(width))
        self._done.clear()
        self._notes.clear()
        return lines

    def _lines(self, width: int) -> Iterator[str]:
        for word, addresses in self._done.items():
            yield from flowed(addresses, width, line(paint(word, "green"), ": "), "  ")
        for message, addresses in self._notes.items():
            yield from flowed([*addresses[:-1], line(addresses[-1], ": ", message)], width, "", "  ")
