"""The top-level tables of a document, and the stage that is laid over them."""

from __future__ import annotations

import re
from typing import Any

from runpod_iac._address import MODULE
from runpod_iac._kinds import KINDS
from runpod_iac._stack import limits
from runpod_iac._stack.keys import SETTINGS, STAGE_NAME
from runpod_iac._stack.model import DEFAULT_STAGE
from runpod_iac._stack.read.overlay import Table, matching_stage
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import Report
from runpod_iac._stack.suggestions import Suggester, meant_section, section_remedy

_STAGE_REMEDY = "Use up to 63 letters, digits, `_` and `-`."
_IN_A_MODULE = ("vars", "output", MODULE, "moved")
_OTHER_SECTIONS = ("stack", *_IN_A_MODULE, "policy", "remote")


def sample_stage(declared: str) -> str:
    """Return the name itself, or for a glob an example of a name that it matches."""
    return re.sub(r"\*+|\?|\[[^]]+]", "1", declared[: limits.NAME_LENGTH])


def module_sections(document: Table, report: Report, sources: Sources, address: str) -> Table:
    """A module's document, without the tables that are refused."""
    known = [*_IN_A_MODULE, *KINDS]
    for name, section in document.items():
        if name in (*_OTHER_SECTIONS, "stage") and name not in known:
            remedy = "Keep it in the stack file. A stage can change the module through its `vars`."
            if name == "remote":
                remedy = "Keep it in the stack file, and pass its outputs to the module in `vars`."
            report.add(sources.problem((name,), f"a module cannot have [{name}]", remedy, address))
        elif name not in known:
            report.add(sources.problem((name,), f"unknown table `{name}`", section_remedy(name, known), address))
        elif not isinstance(section, dict):
            report.add(sources.problem((name,), f"`{name}` is not a table", "Use single brackets.", address))
    return {name: section for name, section in document.items() if name in known and isinstance(section, dict)}


class Sections:
    """A document split into its base and its stages, without the tables that are refused."""

    def __init__(self, document: Table, report: Report, suggester: Suggester) -> None:
        self.misspelt: set[str] = set()
        """The sections that the refused tables were probably meant to be."""
        self._report = report
        self._suggester = suggester
        self.base = self._known(document, (), [*_OTHER_SECTIONS, "stage", *KINDS])
        stages = self.base.pop("stage", {})
        limits.enforce(len(stages), limits.STAGES, "stages")
        self.overlays = {name: self._overlay(name, table) for name, table in stages.items()}
        self.overlay: Table = {}
        """The table of the stage in use, which the loader sets."""

    def staged(self, name: str) -> Table:
        """Return a section in which each key of the stage replaces the same key of the base."""
        return {**self.base.get(name, {}), **self.overlay.get(name, {})}

    @property
    def state_places(self) -> list[str]:
        """Each `state` setting of any stage that is written without references."""
        places = (table.get("stack", {}).get("state") for table in [self.base, *self.overlays.values()])
        return sorted({place for place in places if isinstance(place, str) and "${" not in place})

    @property
    def all_vars(self) -> set[str]:
        """The variables of every stage."""
        return {name for table in [self.base, *self.overlays.values()] for name in table.get("vars", {})}

    def choose(self, stage: str) -> str | None:
        """Return the name of the stage's table, which need not be declared, or None if the stage is not allowed."""
        if not re.fullmatch(STAGE_NAME, stage):
            self._report.add_at((), f'"{stage}" is not a stage name', _STAGE_REMEDY)
            return None
        if stage == DEFAULT_STAGE:
            return stage
        if name := matching_stage(stage, self.overlays):
            return name
        if stage.startswith("dev-"):
            return stage
        stages = list(dict.fromkeys([DEFAULT_STAGE, *self.overlays]))
        known = f"The stages are {', '.join(stages)}; add [stage.{stage}] for another."
        remedy = f"{self._suggester.suggest(stage, stages)} {known}".strip()
        self._report.add_at(("stage",), f"the stage `{stage}` is not declared", remedy)
        return None

    def _known(self, document: Table, at: tuple[str, ...], known: list[str]) -> Table:
        for name, section in document.items():
            if name not in known:
                what = "table" if isinstance(section, dict) else "key"
                self._report.add_at((*at, name), f"unknown {what} `{name}`", self._remedy(name, section, at, known))
                self.misspelt.add("stack" if name == "name" else meant_section(name, known) or name)
            elif not isinstance(section, dict):
                header = ".".join([*at, name, *(["KEY"] if name in (*KINDS, "stage", "remote", MODULE) else [])])
                self._report.add_at((*at, name), f"`{name}` is not a table", f"Write [{header}], with single brackets.")
                self.misspelt.add(name)
        return {name: section for name, section in document.items() if name in known and isinstance(section, dict)}

    def _remedy(self, name: str, section: Any, at: tuple[str, ...], known: list[str]) -> str:
        if isinstance(section, dict) or meant_section(name, known):
            return section_remedy(name, known)
        if name in SETTINGS:
            return f"Put it under [{'.'.join([*at, 'stack'])}]."
        if at:
            return f"In a stage, write vars.{name} for a variable, or KIND.KEY.{name} for a field."
        return "Put it under a table, such as [vars] or [endpoint.KEY]."

    def _overlay(self, name: str, table: Any) -> Table:
        at = ("stage", name)
        if not isinstance(table, dict):
            self._report.add_at(at, f"the stage `{name}` is not a table", "Write [stage.NAME].")
            return {}
        if not re.fullmatch(STAGE_NAME, sample_stage(name)):
            self._report.add_at(at, f'"{name}" is not a stage name', f'{_STAGE_REMEDY} Or a glob, such as "pr-*".')
        overlay = self._known(table, at, [*_OTHER_SECTIONS, *KINDS])
        for key in sorted(overlay.get("stack", {}).keys() & {"name", "include"}):
            self._report.add_at((*at, "stack", key), f"a stage cannot set `stack.{key}`", "Move it to [stack].")
        return overlay
