"""What planning has to tell the user: problems, which stop the plan, and notes, which change nothing."""

from __future__ import annotations

from collections import defaultdict

from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds.base import Finding
from runpod_iac._stack.model import Resource

_MOST_NAMED = 5


class Notes:
    """Collects remarks. One that holds for many resources is said once, with their addresses."""

    def __init__(self) -> None:
        self._addresses: dict[str, list[str]] = defaultdict(list)

    def add(self, text: str, address: str = "") -> None:
        self._addresses[text] += [address] if address else []

    def lines(self) -> list[str]:
        return [_line(text, addresses) for text, addresses in self._addresses.items()]


def _line(text: str, addresses: list[str]) -> str:
    more = f" and {len(addresses) - _MOST_NAMED} more" if len(addresses) > _MOST_NAMED else ""
    return f"{', '.join(addresses[:_MOST_NAMED])}{more}: {text}" if addresses else text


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
            raise StackError(self.problems)
