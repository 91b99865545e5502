"""Turns requirements into an entry of the lock file. uv resolves; this decides what to keep steady while it does."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import tomli

from runpod_iac._code.cuda import missing_libraries
from runpod_iac._code.images import TORCH_FAMILY, companions_of, provided_by, python_of
from runpod_iac._code.lock import Entry, Request
from runpod_iac._code.pin_lines import address_of, pin_for
from runpod_iac._code.requirements import Requirements, name_of, version_of
from runpod_iac._code.spec import CodeError, CodeSpec
from runpod_iac._code.uv import BuildError, Resolved, UnresolvableError, compile_requirements
from runpod_iac._files import display_path
from runpod_iac._structs import evolve
from runpod_iac._text import decode

_SDK_RANGE = ">=1.10,<1.13"
"""The released versions of Runpod's SDK that the bootstrap is tested with."""


class _Limits(NamedTuple):
    """What rpctl would like, and gives up if the requirements rule it out."""

    held: Mapping[str, str]
    more: tuple[str, ...] = ()


class _Package(NamedTuple):
    pin: str
    resolved: Resolved


_Solution = dict[str, _Package]


def resolve(
    spec: CodeSpec, requirements: Requirements, request: Request, default_image: str, earlier: Sequence[Entry]
) -> Entry:
    """The pins of `earlier` entries stay wherever they still fit. A later entry counts for more."""
    # Each package that came from an extra index is tied to it, so the worker asks that index for nothing else.
    options = tuple(option for option in request.options if not option.startswith("--extra-index-url"))
    if requirements.is_empty:
        return Entry(request, image=default_image, install_options=options)
    resolver = _Resolver(spec, requirements, request, spec.image or default_image, earlier)
    solution = resolver.solve()
    from_image = set() if resolver.spare else resolver.from_image(solution)
    needed = _needed(solution, set(map(name_of, requirements.packages)), from_image)
    pins = {name: solution[name].pin for name in sorted(needed) if solution[name].pin}
    return Entry(
        request,
        image=default_image,
        sdk=version_of(pins.get("runpod", "")),
        notes=tuple(resolver.notes(solution, pins.keys() - from_image, from_image)),
        install_options=options,
        from_image=tuple(
            pin.partition(" --index ")[0] for name, pin in pins.items() if name in from_image | resolver.spare
        ),
        install=tuple(pin for name, pin in pins.items() if name not in from_image),
    )


class _Resolver:
    def __init__(
        self, spec: CodeSpec, requirements: Requirements, request: Request, image: str, earlier: Sequence[Entry]
    ) -> None:
        # uv would take 3.12 for 3.12.0, and leave out whatever needs a later patch.
        self._spec = evolve(spec, python=python_of(image, spec.python))
        self._requirements, self._request, self._earlier = requirements, request, earlier
        self._image, self._provided = image, provided_by(image)
        self._uv_lock = _read_uv_lock(requirements)
        self._locked: dict[str, list[str]] = {}
        for package in self._uv_lock:
            if "registry" in package["source"]:
                self._locked.setdefault(package["name"], []).append(package["version"])
        before = {name_of(pin): version_of(pin) for entry in earlier for pin in entry.install + entry.from_image}
        self._preferred = {name: [version] for name, version in before.items() if version} | self._locked
        self._overrides: dict[str, str] = {}
        self.spare: set[str] = set()
        """A torch that the requirements insist on and what comes with it, if only a worker can tell the image's."""

    def solve(self) -> _Solution:
        solution, limits = self._strictest()
        # Keeping one repository at its commit can bring back another that it names.
        while kept := {
            name: line for name in solution.keys() - self._overrides if (line := self._kept_commit(name, solution))
        }:
            self._overrides |= kept
            solution, limits = self._strictest()
        pins = [each.pin for each in solution.values()]
        if self._spec.has_gpu and (fitting := self._for_other_cuda(pins)):
            with suppress(UnresolvableError):
                solution = self._compile(stricter := limits._replace(more=(*limits.more, *fitting)))
                limits = stricter
        if not (torch := solution.get("torch")):
            return solution
        if self._spec.image and not self._provided and self._insists_on_torch(solution):
            asked = set(map(name_of, self._requirements.packages))
            self.spare = {"torch"} | solution.keys() - _needed(solution, asked, {"torch"})
        if self.spare or (self._provided and not self._image_has("torch", torch.pin)):
            # The image's torchvision and torchaudio fail with another torch, and libraries import them if they exist.
            companions = companions_of(version_of(torch.pin))
            if missing := {name: f"{name}=={each}.*" for name, each in companions.items() if name not in solution}:
                with suppress(UnresolvableError):
                    wider = self._compile(_Limits({}, (*limits.more, *_steady(solution), *missing.values())))
                    if self.spare:
                        self.spare |= wider.keys() - solution.keys()
                    return wider
        return solution

    def _for_other_cuda(self, pins: Sequence[str]) -> list[str]:
        """Requirements that take a package back to the builds for the image's CUDA, which is older than its own."""
        missing = missing_libraries(self._image, pins, self._request.options)
        return [each.fitting for each in missing if "<" in each.fitting and name_of(each.cause) not in self._locked]

    def _insists_on_torch(self, solution: _Solution) -> bool:
        """Whether torch has a source or a lock, or neither the release before it nor the one after it would do."""
        torch = solution["torch"].pin
        if not re.fullmatch(r"torch==[\d.]+", torch) or "torch" in self._locked:
            return True
        others = _steady({name: each for name, each in solution.items() if name not in TORCH_FAMILY})
        family = {
            name: re.match(r"(\d+)\.(\d+)", version_of(solution[name].pin)) for name in TORCH_FAMILY & {*solution}
        }
        for step in (-1, 1):
            held = {name: f"{each[1]}.{abs(int(each[2]) + step)}.0" for name, each in family.items() if each}
            with suppress(UnresolvableError):
                self._compile(_Limits(held, tuple(others)))
                return False
        return True

    def from_image(self, solution: _Solution) -> set[str]:
        family = set(TORCH_FAMILY & solution.keys())
        if not self._provided:
            # An image of the user's own may have torch too, whatever its name.
            return family if self._spec.image else set()
        if "torch" in solution and not self._image_has("torch", solution["torch"].pin):
            return set()
        return {name for name in family if name not in self._provided or self._image_has(name, solution[name].pin)}

    def notes(self, solution: _Solution, installed: Collection[str], from_image: Collection[str]) -> list[str]:
        versions = {name: version for name in sorted(installed) if (version := version_of(solution[name].pin))}
        notes = self._held_back(solution, versions) if self._provided and "torch" in from_image else []
        notes += [
            f"{name} {version} is not the version in uv.lock, which does not fit the other requirements."
            for name, version in versions.items()
            if version not in self._locked.get(name, [version])
        ]
        if "runpod" in self._requirements.own and "runpod" in versions and not _is_tested(versions["runpod"]):
            notes.append(f"runpod {versions['runpod']} is outside the range that rpctl is tested with, {_SDK_RANGE}.")
        return notes

    def _strictest(self) -> tuple[_Solution, _Limits]:
        """Resolve with the image's torch and a tested SDK, or with as much of them as the requirements allow."""
        torch = self._provided.get("torch", "")
        holds: list[Mapping[str, str]] = [{}]
        fits_uv_lock = any(self._image_has("torch", f"torch=={each}") for each in self._locked.get("torch", [torch]))
        if torch and fits_uv_lock and "torch" not in self._requirements.sources:
            holds = [self._provided, {"torch": torch}, {}]
        is_sdk_free = "runpod" in self._requirements.own and "runpod" not in self._preferred
        bounds = [(f"runpod{_SDK_RANGE}",), ()] if is_sdk_free else [()]
        *strict, loosest = (_Limits(held, more) for held in holds for more in bounds)
        for limits in strict:
            try:
                return self._compile(limits), limits
            except BuildError:
                break  # Builds are slow, so only one more attempt is made.
            except UnresolvableError:
                continue
        return self._compile(loosest), loosest

    def _compile(self, limits: _Limits, renewed: Collection[str] = ()) -> _Solution:
        versions = self._preferred | {
            name: [version.partition("+")[0]] for name, version in self._provided.items() if name not in self._locked
        }
        preferred = [f"{name}=={each}" for name in versions.keys() - renewed for each in versions[name]]
        solution = {}
        for resolved in compile_requirements(
            self._spec,
            self._requirements,
            preferred=sorted(preferred),
            held=limits.held,
            more=limits.more,
            overrides=self._overrides.values(),
        ):
            if (name := name_of(resolved.line)) in limits.held:
                pin = f"{name}=={limits.held[name].partition('+')[0]}"
            else:
                name, pin = pin_for(resolved, self._requirements)
            solution[name] = _Package(pin, resolved)
        return solution

    def _image_has(self, name: str, pin: str) -> bool:
        has = self._provided.get(name)
        return has is not None and version_of(pin) in (has, has.partition("+")[0])

    def _held_back(self, solution: _Solution, versions: Mapping[str, str]) -> list[str]:
        """Say which of the packages that need torch would be newer without the image's."""
        from packaging.version import Version

        users = {user for name in TORCH_FAMILY & solution.keys() for user in solution[name].resolved.needed_by}
        users &= versions.keys()
        # A pin that was kept may be old for that reason alone, so it keeps its note, which starts with the pin.
        kept = {name for name in users if versions[name] in self._preferred.get(name, ())}
        pins = [[name, versions[name]] for name in kept]
        notes = {note for entry in self._earlier for note in entry.notes if note.split()[:2] in pins}
        free: _Solution = {}
        if users - kept:
            with suppress(CodeError):
                free = self._compile(_Limits({}), renewed=TORCH_FAMILY | (users - kept))
        newest = {name: version_of(free[name].pin) for name in (users - kept) & free.keys()}
        behind = {name for name, version in newest.items() if version and Version(version) > Version(versions[name])}
        asked = set(map(name_of, self._requirements.packages))
        # A package that only follows another one that is behind would be noise.
        notes |= {
            f"{name} {versions[name]} is held back by the image's torch {version_of(solution['torch'].pin)}. "
            f"Require {name}>={newest[name]} to get that version, with another torch that each cold start installs."
            for name in behind
            if name in asked or not behind.intersection(solution[name].resolved.needed_by)
        }
        return sorted(notes)

    def _kept_commit(self, name: str, solution: _Solution) -> str | None:
        """An override that keeps a git requirement at its locked commit, as uv takes the newest of a branch."""
        package = solution[name]
        match = re.fullmatch(r"(\S+ @ (git\+\S+)@)([0-9a-f]{40,})(#\S*)?", package.resolved.line)
        if not match:
            return None
        commit = self._locked_commit(name, solution, address_of(match[2]), address_of(package.pin.partition(" @ ")[2]))
        if commit in (None, match[3]):
            return None
        with_extras = package.resolved.line.partition(" @ ")[0]
        return f"{with_extras} @ {package.pin.partition(' @ ')[2].replace(match[3], commit or '')}"

    def _locked_commit(self, name: str, solution: _Solution, *addresses: str) -> str | None:
        asked = _asked_for(self._request, name, addresses)
        for package in self._uv_lock:
            url = package["source"].get("git", "")
            if package["name"] == name and address_of(url) in addresses:
                revision = re.search(r"[?&](?:branch|tag|rev)=([^&#]+)", url)
                wanted = re.findall(r'"(?:branch|tag|rev)": "([^"]+)"|://[^/\s]*/[^@\s"]*@([^#\s;"]+)', " ".join(asked))
                if not asked or {*map("".join, wanted)} == ({unquote(revision[1])} if revision else set()):
                    return str(url.rpartition("#")[2])
        for entry in reversed(self._earlier):
            for pin in entry.install:
                match = re.fullmatch(rf"{re.escape(name)} @ (git\+\S+)@([0-9a-f]{{40,}})(#\S*)?", pin)
                if not (match and address_of(match[1]) in addresses):
                    continue
                is_asked_alike = _asked_for(entry.request, name, addresses) == asked
                if is_asked_alike and (asked or self._has_same_users(name, solution, entry)):
                    return match[2]
        return None

    def _has_same_users(self, name: str, solution: _Solution, entry: Entry) -> bool:
        """A repository that only other packages name stays where it is for as long as they do."""
        pins = [solution[user].pin if user in solution else "" for user in solution[name].resolved.needed_by]
        # The pin of a project in the code's folder does not show a change of what it requires.
        has_local = any(not pin or "${RPCTL_BUNDLE}" in pin for pin in pins)
        is_local_same = (entry.request.settings, entry.request.archives) == (
            self._request.settings,
            self._request.archives,
        )
        return all(pin in entry.install for pin in pins if pin) and (is_local_same or not has_local)


def _steady(solution: _Solution) -> list[str]:
    return [f"{name}=={version}" for name, each in solution.items() if (version := version_of(each.pin))]


def _asked_for(request: Request, name: str, addresses: Collection[str]) -> list[str]:
    lines = (*request.requirements, *request.sources)
    return [line for line in lines if "://" in line and (name_of(line) == name or address_of(line) in addresses)]


def _read_uv_lock(requirements: Requirements) -> list[dict[str, Any]]:
    if not (path := requirements.uv_lock):
        return []
    try:
        return [
            {"name": name_of(each["name"]), "version": str(each.get("version")), "source": dict(each["source"])}
            for each in tomli.loads(decode(path.read_bytes()))["package"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        remedy = "Restore it from version control, or remove it and run `uv lock`."
        raise CodeError("requirements", "it is damaged, or has a merge conflict", remedy, display_path(path)) from None


def _is_tested(version: str) -> bool:
    from packaging.specifiers import SpecifierSet

    return version in SpecifierSet(_SDK_RANGE)


def _needed(solution: _Solution, asked: set[str], from_image: set[str]) -> set[str]:
    """Return the needed packages, except those that only the image's packages need, such as CUDA wheels."""
    users = {name: set(package.resolved.needed_by) for name, package in solution.items()}
    # A user that is no package is a file of requirements.
    needed = {name for name in solution if name in asked or not users[name] or users[name] - solution.keys()}
    while more := {name for name in solution.keys() - needed if users[name] & (needed - from_image)}:
        needed |= more
    return needed
