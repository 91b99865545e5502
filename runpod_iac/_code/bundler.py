"""Builds the bundles of a stack: it reads the files, and takes the pins from the lock file or from uv."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from runpod_iac._code.bundle import Bundle, BundleFile, Pins
from runpod_iac._code.credential_files import credential_in
from runpod_iac._code.ignoring import OWN_IGNORE, SecretFiles
from runpod_iac._code.images import default_image, default_image_for, provided_by
from runpod_iac._code.lock import Entry, Lock, Request, lock_path
from runpod_iac._code.requirements import Requirements
from runpod_iac._code.spec import CodeError, CodeSpec
from runpod_iac._code.walking import Walk
from runpod_iac._files import display_path
from runpod_iac._redaction import find_credential

_MAX_FILES_LISTED = 10


class Bundler:
    """Makes the bundles of one stage. It reads each folder once, so make a new one for each plan."""

    def __init__(
        self,
        stack_path: Path,
        stage: str,
        secret_files: Callable[[Path], SecretFiles],
        *,
        stages: Collection[str] = (),
        left_out: Iterable[Path] = (),
        upgrade: bool = False,
    ) -> None:
        """`stages` are the stages in the file. With `upgrade`, pins are renewed even if they still fit."""
        self._stack_path = stack_path
        self._stage = stage
        self._declared_stages = {"default", *stages}
        self.lock_path = lock_path(stack_path)
        self._left_out = set(map(os.path.realpath, [stack_path, self.lock_path, *left_out]))
        self._secret_files = cache(secret_files)
        self._upgrade = upgrade
        self._renewed: set[Request] = set()
        self._lock: Lock | None = None
        self._files: dict[tuple[Path, ...], Mapping[str, BundleFile]] = {}
        self._unsearched: dict[tuple[Path, ...], list[str]] = {}
        self._bundles: dict[tuple[tuple[Path, ...], Pins, tuple[str, ...], str], Bundle] = {}

    def build(self, spec: CodeSpec) -> Bundle:
        files = self.files(spec)
        pins = self.pins(spec)
        key = (_files_key(spec), pins, spec.apt, spec.setup)
        return self._bundles.setdefault(key, Bundle(files, pins, spec.apt, spec.setup))

    def files(self, spec: CodeSpec) -> Mapping[str, BundleFile]:
        if (key := _files_key(spec)) not in self._files:
            self._files[key] = (walk := self._walk(spec)).read()
            self._unsearched[key] = sorted(self._files[key].keys() - walk.asked_for)
        return self._files[key]

    def refuse_credentials(self, spec: CodeSpec) -> None:
        """This reads every byte, so it is for code that is about to be sent or stored."""
        _refuse_credentials_in(Requirements(spec).read())
        files, path, key = self.files(spec), _path(spec), _files_key(spec)
        folder = path if os.path.isdir(path) else path.parent
        if found := [(name, each) for name in self._unsearched[key] if (each := credential_in(files[name].data))]:
            (name, (what, line)), others = found[0], [f"{name}:{line}" for name, (_, line) in found[1:]]
            message = f"this file holds {what}, which anyone who can read the account or the state would see"
            remedy = (
                f"Pass it through `env` and read os.environ, or name the file in {OWN_IGNORE}. If it has been "
                f"committed, revoke it. If it is no secret, add the line `!/{name}` to "
                f"{display_path(folder / OWN_IGNORE)}."
            )
            remedy += f" There are credentials in {', '.join(others[:_MAX_FILES_LISTED])} too." * bool(others)
            raise CodeError("code", message, remedy, display_path(folder / name), line)
        self._unsearched[key] = []

    def watched(self, spec: CodeSpec) -> list[Path]:
        """Return the paths that could change the bundle. After an error, return those seen up to its cause."""
        requirements, visited = Requirements(spec), []
        with suppress(CodeError):
            visited = (walk := self._walk(spec)).visited
            walk.read()
        with suppress(CodeError):
            requirements.read()
        return [*map(Path, dict.fromkeys(visited)), *requirements.files]

    def pins(self, spec: CodeSpec) -> Pins:
        """Return the pins from the lock file. If it has none for these requirements, run uv and write them."""
        requirements = Requirements(spec).read()
        if spec.image and requirements.is_empty:
            return Pins()
        request, user = _request(spec, requirements), self._user(spec.address)
        self._lock = self._lock or self._read_lock()
        entry = self._lock.find(request)
        if entry is None or (self._upgrade and request not in self._renewed):
            _refuse_credentials_in(requirements)
            entry = self._resolve(spec, requirements, request, self._lock)
            self._renewed.add(request)
            self._record(entry, user)
        elif user not in entry.used_by and self._is_declared(user):
            # A preview stage is short-lived, so it uses pins without being recorded. A read-only folder is fine.
            with suppress(CodeError):
                self._record(entry, user)
        return Pins(entry.install, entry.from_image, entry.install_options, entry.image or None)

    def forget_others(self, addresses: Iterable[str]) -> None:
        """Drop the pins that were used only by resources that have left this stage."""
        lock, kept = self._read_lock(), set(map(self._user, addresses))
        users = {user for entry in lock.entries for user in entry.used_by if user.startswith(self._user(""))}
        if users - kept:
            lock.drop(users - kept)
            lock.write()
        self._lock = lock

    def _user(self, address: str) -> str:
        return f"{self._stage} {address}"

    def _is_declared(self, user: str) -> bool:
        return user.partition(" ")[0] in self._declared_stages

    def _walk(self, spec: CodeSpec) -> Walk:
        return Walk(_path(spec), self._stack_path, self._left_out, self._secret_files, _needed(spec))

    def _read_lock(self) -> Lock:
        return Lock.read(self.lock_path, may_be_damaged=self._upgrade)

    def _record(self, entry: Entry, user: str) -> None:
        # The lock file is read again, because a plan for another stage may have written it while uv ran.
        self._lock = self._read_lock()
        self._lock.use(entry, user)
        # Once a declared stage keeps the pins alive, the names of previews and of developers' stages can go.
        entry.used_by = tuple(filter(self._is_declared, entry.used_by)) or entry.used_by
        self._lock.write()

    def _resolve(self, spec: CodeSpec, requirements: Requirements, request: Request, lock: Lock) -> Entry:
        from runpod_iac._code.resolving import resolve

        # Adding one package must not move the others, nor the image.
        earlier = [] if self._upgrade else sorted(lock.entries, key=lambda each: self._preference(each, spec))
        similar = [
            each for each in earlier if (each.request.python, each.request.target) == (spec.python, request.target)
        ]
        image = "" if spec.image else similar[-1].image if similar else default_image(spec)
        entry = resolve(spec, requirements, request, image, earlier)
        fitting = default_image_for(image, entry.install)
        return entry if fitting == image else resolve(spec, requirements, request, fitting, earlier)

    def _preference(self, entry: Entry, spec: CodeSpec) -> tuple[bool, bool]:
        is_of_this_resource = any(user.endswith(f" {spec.address}") for user in entry.used_by)
        return self._user(spec.address) in entry.used_by, is_of_this_resource


def _refuse_credentials_in(requirements: Requirements) -> None:
    """Requirements are copied into the lock file and the bundle, wherever their own file is."""
    lines = [*requirements.options, *requirements.packages, *requirements.constraints, *requirements.sources.values()]
    if found := find_credential("\n".join([*lines, *(index.url for index in requirements.indexes)])):
        remedy = (
            "Write ${NAME} in its place in a requirements.txt. For an index in a pyproject.toml, leave the login out "
            "and use uv's UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD. Set the variables in your shell and in "
            "the resource's `env`."
        )
        raise CodeError("requirements", f"the requirements hold {found.what}", remedy)


def _path(spec: CodeSpec) -> Path:
    if "\0" in spec.code or not spec.code.strip():
        raise CodeError("code", "`code` is not a path", 'Name a folder or a file, such as "src" or ".".')
    return spec.folder / spec.code


def _files_key(spec: CodeSpec) -> tuple[Path, ...]:
    return (_path(spec), *_needed(spec))


def _needed(spec: CodeSpec) -> tuple[Path, ...]:
    """The local packages to ship even if git ignores them. A fault in the requirements is reported with the pins."""
    requirements = Requirements(spec)
    with suppress(CodeError):
        requirements.read()
    return requirements.local_paths


def _request(spec: CodeSpec, requirements: Requirements) -> Request:
    if spec.image:
        torch = provided_by(spec.image).get("torch")
        target = f"image with torch {torch}" if torch else "image"
    else:
        target = "gpu" if spec.has_gpu else "cpu"
    packages, constraints = tuple(sorted(requirements.packages)), tuple(sorted(requirements.constraints))
    sources = tuple(f"{name} {source}" for name, source in sorted(requirements.sources.items()))
    digests = requirements.settings_digest(), requirements.archives_digest()
    return Request(spec.python, target, packages, constraints, tuple(requirements.options), sources, *digests)
