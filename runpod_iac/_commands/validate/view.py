"""What `validate` found, as JSON for editors and CI."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._terminal import terminal


def show_problems(problems: Iterable[Problem], *, is_valid: bool) -> None:
    """The problems of a valid stack are its warnings."""
    listed = [_problem_json(problem, "warning" if is_valid else "error") for problem in problems]
    terminal.out_json({"format_version": 1, "valid": is_valid, "problems": listed})


@contextmanager
def errors_as_json() -> Iterator[None]:
    try:
        yield
    except RpctlError as error:
        problems = error.problems if isinstance(error, StackError) else [Problem(error.message, error.remedy)]
        show_problems(problems, is_valid=False)
        raise typer.Exit(1) from None


def _problem_json(problem: Problem, severity: str) -> dict[str, Any]:
    return {
        "severity": severity,
        "file": problem.file or None,
        "line": problem.line or None,
        "address": str(problem.address) or None,
        "message": problem.message,
        "remedy": problem.remedy or None,
    }
