"""`[moved]`: the addresses at which the state may still hold a resource."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

from runpod_iac._address import MODULE, Address, prefix_of
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._stack import limits
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.model import Move
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.report import Report, as_written
from runpod_iac._stack.resources.declared import Declared

_EXAMPLE = 'Write "endpoint.old" = "endpoint.new", with each address in quotes.'


class Moved:
    """Gives each resource its former addresses. A line for a table or a module moves all that it declares."""

    def __init__(self, declared: Declared, report: Report) -> None:
        self._declared = declared
        self._report = report
        self._lines: dict[Address, Move] = {}
        """The lines of `[moved]`, by their new address."""
        self._written: dict[Address, tuple[Address, Address]] = {}
        """The two addresses of each line as its own file writes them, also by the new address."""
        self._shapes: dict[Address, set[tuple[bool, ...]]] = {}
        """For each declaration that lines lead to, which steps of their new addresses name an instance."""
        self._old_addresses: set[Address] = set()
        self._used: set[Address] = set()

    def read(self, table: Table, scope: Scope) -> None:
        for path, typed in _entries(table):
            problem = partial(scope.problem, ("moved", *path), address="moved")
            try:
                old, new = _address(".".join(path), scope), _address(scope.expand(typed), scope)
                self._check(old, new, scope.module)
            except BadValueError as error:
                self._report.refuse(error, problem("", ""))
            else:
                self._lines[new] = Move(old, new, problem)
                self._shapes.setdefault(new.declaration, set()).add(tuple("[" in step for step in _steps(new)))
                self._old_addresses.add(old)
                self._written[new] = as_written(old, scope.module), as_written(new, scope.module)

    def _check(self, old: Address, new: Address, module: tuple[str, ...]) -> None:
        shown_old, shown_new = as_written(old, module), as_written(new, module)
        if old.kind != new.kind:
            remedy = "An object keeps its kind, and a module stays a module."
            if new.kind == MODULE:
                remedy += f" Name the resource in the module, as in {shown_new}.{old.kind}.KEY."
            raise BadValueError(f"{shown_old} cannot become {shown_new}", remedy)
        if old == new:
            raise BadValueError(f"{shown_old} moves to itself", "Remove the line.")
        if new in self._lines:
            other = as_written(self._lines[new].old, module)
            raise BadValueError(f"{other} also moves to {shown_new}", "Keep one of the two lines.")

    def apply(self) -> None:
        resources, self._declared.moves = self._declared.resources, list(self._lines.values())
        for address, resource in resources.items() if self._lines else ():
            # An explicit line overrides the rule that adding or removing `count` keeps the first resource.
            own = [former for former in resource.former_addresses if former not in self._old_addresses]
            resource.former_addresses = [*own, *self._earlier_addresses([address, *own])]
        for address in self._declared.unread() if self._lines else ():
            list(self._earlier_addresses([address]))
        for new, line in self._lines.items():
            if new not in self._used and not (self._declared.is_valid_target(new) or self._is_in_empty_module(new)):
                remedy = "Correct it, or remove the line. A move in one stage alone goes under [stage.NAME.moved]."
                message = "{} moves to {}, which is not declared".format(*self._written[new])
                self._report.add(line.problem(message, remedy))

    def _is_in_empty_module(self, address: Address) -> bool:
        """Whether it is in a module that declares nothing in this stage, such as one with an empty `for_each`."""
        starts = [(f"{call}.", f"{call}[") for call in address.calls if call in self._declared.modules]
        return bool(starts) and not any(each.startswith(starts[-1]) for each in self._declared.resources)

    def _earlier_addresses(self, addresses: list[Address]) -> Iterator[Address]:
        """Yield the earlier addresses. Lines can form a chain, so a stage that is several moves behind catches up."""
        seen, frontier = set(addresses), [(address, frozenset[Address]()) for address in addresses]
        while frontier:
            address, taken = frontier.pop(0)
            for new, former in self._one_move_back(address):
                if new in taken:
                    continue
                line = self._lines[new]
                self._used.add(new)
                if former in self._declared.resources:
                    remedy = "Remove this line, or the table of that address."
                    self._report.add(line.problem(f"{self._written[new][0]} moves, and is still declared", remedy))
                elif len(seen) > limits.MOVES:
                    message = f"one resource has more than the limit of {limits.MOVES} former addresses"
                    self._report.add(line.problem(message, "Remove the lines that every stage has applied."))
                    return
                elif former not in seen:
                    seen.add(former)
                    frontier.append((former, taken | {new}))
                    yield former

    def _one_move_back(self, address: Address) -> Iterator[tuple[Address, Address]]:
        """For each line that leads to the address, yield the line's new address and the address before the move."""
        for part in [address, *reversed(address.calls)]:
            # A line that names an instance comes before one that moves them all.
            for shape in sorted(self._shapes.get(part.declaration, ()), reverse=True):
                steps = zip(_steps(part), shape, strict=True)
                new = Address(".".join(step if is_named else step.partition("[")[0] for step, is_named in steps))
                for old in _before(self._lines[new], part) if new in self._lines else ():
                    yield new, Address(old + address[len(part) :])


def _steps(address: Address) -> list[str]:
    return [*(f"{MODULE}.{step}" for step in address.module), f"{address.kind}.{address.step}"]


def _before(line: Move, address: Address) -> Iterator[str]:
    """Yield what an address may have been before a line that leads to it.

    An instance that the line does not name keeps its key. The files no longer say which step of the old address had
    the `for_each`, so each is offered, and the state decides.
    """
    old, new, actual = _steps(line.old), _steps(line.new), _steps(address)
    shared = 0
    while shared < min(len(old), len(new)) - 1 and old[shared] == new[shared]:
        old[shared] = actual[shared]
        shared += 1
    keys = [actual[at].removeprefix(new[at]) for at in range(shared, len(new)) if actual[at] != new[at]]
    free = [at for at in reversed(range(shared, len(old))) if "[" not in old[at]]
    for places in combinations(free, len(keys)):
        key_at = dict(zip(sorted(places), keys, strict=True))
        yield ".".join(step + key_at.get(at, "") for at, step in enumerate(old))


def _entries(table: Table, at: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each line. An address without quotes is nested tables in TOML, so those are flattened."""
    for key, value in table.items():
        yield from _entries(value, (*at, key)) if isinstance(value, dict) else [((*at, key), value)]


def _address(text: Any, scope: Scope) -> Address:
    typed = text.strip().replace("[*]", "") if isinstance(text, str) else ""
    address = Address.parse(prefix_of(scope.module) + typed)
    if not address or (address.kind not in KINDS and address.kind != MODULE):
        what = describe(text) if isinstance(text, str | int | list) else "this"
        raise BadValueError(f"{what} is not an address", _EXAMPLE)
    return address
