"""What planning has to tell the user: problems, which stop the plan, and notes, which change nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from runpod_iac._address import Address
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._stack.report import merge_per_table
from runpod_iac._wording import listed


class Notes:
    """Collects notes. A note that applies to many resources is shown once, with all their addresses."""

    def __init__(self) -> None:
        self._addresses: dict[str, list[str]] = defaultdict(list)

    def add(self, text: str, address: str = "") -> None:
        self._addresses[text] += [address] if address else []

    def lines(self) -> list[str]:
        return [_line(text, addresses) for text, addresses in self._addresses.items()]


def _line(text: str, addresses: list[str]) -> str:
    return f"{listed(addresses)}: {text}" if addresses else text


def warnings_about(stack: Stack, written: Collection[Address]) -> Iterator[str]:
    """The stack's warnings that matter to a run that writes these resources. `validate` shows all of them."""
    task_kinds = {address.kind for address in stack.tasks}
    are_tasks = {address.kind in task_kinds for address in written}
    for warning in stack.warnings:
        # One warning covers every resource that shares its line, so it cannot be filtered by its own address.
        address = Address.parse(warning.address) if warning.line else None
        is_general = address is None or address.kind not in KINDS
        if is_general or (address and (address.kind in task_kinds) in are_tasks):
            yield " ".join(str(warning).replace("\n", ".").split())


class Remarks:
    """Collects everything that one plan finds, so that all problems are reported together."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.notes = Notes()

    def refuse(self, resource: Resource, path: str, message: str, remedy: str) -> None:
        self.problems.append(resource.problem(path, message, remedy))

    def report(self, resource: Resource, finding: Finding) -> None:
        if finding.is_warning:
            self.notes.add(f"{finding.message}. {finding.remedy}".strip(), resource.address)
        else:
            self.problems.append(resource.report(finding))

    def raise_problems(self) -> None:
        if self.problems:
            raise StackError(merge_per_table(self.problems))
