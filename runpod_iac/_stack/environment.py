"""The variables that a command sees: those of the process, over those of its env files."""

from __future__ import annotations

from collections.abc import Mapping

from runpod_iac._errors import Problem


class Environment(dict[str, str]):
    """The variables, with what is known about how the env files were read."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.first_release: dict[str, str] = {}
        """For each variable that the first release read differently, the value that it read."""
        self.warnings: dict[str, Problem] = {}
        """What to say about a variable, if it is used."""
        self.why_unset: dict[str, Problem] = {}
        """For a variable that an env file names and gives no value, the reason."""

    def __repr__(self) -> str:
        return f"<Environment of {len(self)} variables>"

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> Environment:
        return variables if isinstance(variables, Environment) else cls(variables)
