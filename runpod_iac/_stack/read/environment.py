"""The variables that a command sees: those of the process, over those of its env files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from runpod_iac._errors import Problem

OWN_PREFIXES = ("RPCTL_", "RUNPOD_API_")


class Environment(dict[str, str]):
    """The variables, with what is known about how the env files were read. No message here holds a value."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.warnings: dict[str, Problem] = {}
        """The warning for a variable, which is shown only if the variable is used."""
        self.why_unset: dict[str, Problem] = {}
        """For a variable whose line in an env file gives no value, the reason."""
        self.ambiguous: dict[str, Problem] = {}
        """For a variable that is refused only where it serves as a credential, the reason."""

    def __repr__(self) -> str:
        return f"<Environment of {len(self)} variables>"

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> Environment:
        return variables if isinstance(variables, Environment) else cls(variables)

    def warnings_for(self, names: Iterable[str], *, uses_s3: bool) -> list[Problem]:
        """The warnings about these variables, and about those that rpctl itself reads."""
        prefixes, used = (*OWN_PREFIXES, *(["AWS_"] if uses_s3 else [])), set(names)
        found = self.warnings | {name: why for name, why in self.why_unset.items() if name not in used}
        return [warning for name, warning in found.items() if name in used or name.startswith(prefixes)]
