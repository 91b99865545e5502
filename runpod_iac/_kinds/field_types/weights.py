"""The value of the field `weights`: Hugging Face repositories, each at one commit. Only their users import this."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from msgspec import Struct

from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._structs import HiddenFields, PartlyCompared, as_json, evolve

SETTINGS = "RPCTL_WEIGHTS"
OFFLINE = "HF_HUB_OFFLINE"
CACHE_KEYS = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME")
"""Images set each of these, and some version of some library prefers each to the others. So all of them are set."""
FOLDER = ".rpctl/weights"
MAIN = "main"

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_REPO = re.compile(rf"(?!.*(--|\.\.))(?:{_PART}/)?{_PART}", re.ASCII)
_REVISION = re.compile(r"(?!main/)(?!.*\.\.)\w[\w.+=@-]{0,99}(/\w[\w.+=@-]{0,99}){0,9}", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_KEYS = ("repo", "revision", "include", "exclude", "commit")
_FORMS = 'Write "owner/name", "owner/name@revision", or { repo = "owner/name", include = ["*.safetensors", "*.json"] }.'


class Repository(HiddenFields, PartlyCompared, Struct, frozen=True):
    """One item of `weights`. The loader leaves `commit` empty unless the stack gives it, and the lock file adds it."""

    repo: str
    revision: str = MAIN
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    commit: str = ""
    size: int = 0
    """The bytes of the selected files, or 0 if they are not known, as in a revision."""
    large_files: Mapping[str, int] = {}
    """Their sizes by the start of their hash, which shows what two commits share."""
    needs_token: bool = False

    not_compared = ("size", "large_files", "needs_token")

    @classmethod
    def parse(cls, raw: Any) -> Repository:
        if isinstance(raw, str):
            repo, at, revision = raw.strip().partition("@")
            raw = {"repo": repo} | ({"revision": revision} if at else {})
        if not isinstance(raw, dict):
            raise BadValueError(f"expected a repository, not {describe(raw)}", _FORMS)
        if unknown := next((key for key in raw if key not in _KEYS), None):
            raise BadValueError(f"unknown key `{unknown}`", did_you_mean(str(unknown), _KEYS, _FORMS))
        if "repo" not in raw:
            raise BadValueError("a table has no `repo`", _FORMS)
        return cls(
            _matching(_REPO, raw["repo"], "the name of a Hugging Face model", _FORMS),
            _matching(_REVISION, raw.get("revision", MAIN), "a revision", 'Name a branch, tag or commit, as in "v1".'),
            _patterns(raw, "include"),
            _patterns(raw, "exclude"),
            _matching(_COMMIT, raw["commit"], "a commit", "Give all of its 40 digits.") if "commit" in raw else "",
        )

    def as_written(self) -> str | Json:
        table = {key: list(value) if isinstance(value, tuple) else value for key, value in self._set_keys()}
        if table.keys() <= {"repo", "revision"}:
            return "@".join(map(str, table.values()))
        return table

    def as_sent(self) -> Json:
        """A revision that only repeats the commit is left out, so that writing the pinned commit is no release."""
        return {key: value for key, value in self._set_keys() if (key, value) != ("revision", self.commit)}

    def _set_keys(self) -> Iterable[tuple[str, Any]]:
        pairs = ((key, getattr(self, key)) for key in _KEYS)
        return (pair for pair in pairs if pair[1] and pair != ("revision", MAIN))


def _matching(pattern: re.Pattern[str], raw: Any, what: str, remedy: str) -> str:
    if not (isinstance(raw, str) and pattern.fullmatch(raw.strip())):
        raise BadValueError(f"{describe(raw)} is not {what}", remedy)
    return raw.strip()


def _patterns(table: Json, key: str) -> tuple[str, ...]:
    patterns = table[key] if isinstance(table.get(key), list) else [table[key]] if key in table else []
    for each in patterns:
        if not (isinstance(each, str) and each.strip() and each.isprintable()):
            raise BadValueError(f"`{key}` has {describe(each)}", 'List patterns, such as ["*.safetensors", "onnx/"].')
    return tuple(sorted(set(patterns)))


class Weights(Struct, frozen=True, dict=True):
    """The repositories of one resource. They share a folder, since a process has only one hub cache."""

    repositories: tuple[Repository, ...]
    mount: str | None = None
    """Where the volume that holds them is mounted. None if each container fetches them."""
    offline: bool | None = None
    """What the resource's own HF_HUB_OFFLINE says. If it has none, rpctl sets that variable."""

    @classmethod
    def parse(cls, raw: Any) -> Weights | None:
        items = [each for each in (raw if isinstance(raw, list) else [raw]) if each != ""]
        repositories = sorted(dict.fromkeys(map(Repository.parse, items)), key=lambda each: each.repo)
        names = [each.repo for each in repositories]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise BadValueError(f"{twice} is listed twice, and that name can load only one of them", "Keep one.")
        return cls(tuple(repositories)) if repositories else None

    @property
    def is_pinned(self) -> bool:
        return all(each.commit for each in self.repositories)

    @property
    def size(self) -> int:
        return size_together([self])

    @cached_property
    def id(self) -> str:
        """The name of their folder on a volume. Live containers name it, so the way it is computed must never change.

        A container that is not offline can change its cache, so it never shares a folder with one that is.
        """
        identity = [[each.as_sent() for each in self.repositories], self.offline is False]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def settings(self) -> Json:
        """What the bootstrap and the program that fills a volume are told."""
        own = {} if self.offline is None else {"offline": self.offline}
        return {"id": self.id, "repos": [each.as_sent() for each in self.repositories], **own}

    @cached_property
    def env(self) -> Mapping[str, str]:
        env = {SETTINGS: json.dumps(self.settings, separators=(",", ":"))}
        if self.mount:
            env |= dict.fromkeys(CACHE_KEYS, posixpath.join(self.mount, FOLDER, "sets", self.id))
        # A client that can reach the hub asks it what `main` is today, whatever its cache holds.
        return env | ({OFFLINE: "1"} if self.offline is None else {})

    def as_written(self) -> list[str | Json]:
        return [each.as_written() for each in self.repositories]

    def as_text(self) -> str:
        """A stored form, for the state and saved plans."""
        return json.dumps(as_json(self), separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Weights:
        """Raises ValueError if the text is damaged."""
        try:
            stored = json.loads(text)
            repositories = (
                evolve(
                    Repository.parse({key: each[key] for key in _KEYS}),
                    size=int(each["size"]),
                    large_files={name: int(size) for name, size in each["large_files"].items()},
                    needs_token=bool(each["needs_token"]),
                )
                for each in stored["repositories"]
            )
            return cls(tuple(repositories), stored["mount"], stored["offline"])
        except (BadValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise ValueError("not a record of weights") from error


class EditedWeights(HiddenFields, Struct, frozen=True):
    """The variables of a live container, which no `weights` would give. They are sent back as they were read."""

    env: Mapping[str, str]
    id: str | None = None
    """The folder that the container still reads, if it is one of rpctl's."""

    is_pinned: ClassVar[bool] = False

    def as_written(self) -> str:
        return "(edited outside rpctl)"


def read_weights(env: Mapping[str, str]) -> Weights | EditedWeights:
    """The inverse of `Weights.env`. The result's `env` says which of the variables belong to it."""
    folder = re.fullmatch(rf"(.*)/{re.escape(FOLDER)}/sets/([0-9a-f]{{16}})", env.get(CACHE_KEYS[0], ""))
    own = {key: env[key] for key in (SETTINGS, *CACHE_KEYS, OFFLINE) if key in env}
    try:
        settings = json.loads(env[SETTINGS])
        if "offline" in settings:
            own.pop(OFFLINE, None)
        repositories = tuple(map(Repository.parse, settings["repos"]))
        found = Weights(repositories, (folder[1] or "/") if folder else None, settings.get("offline"))
        if repositories and found.is_pinned and found.env == own:
            return found
    except (BadValueError, ValueError, LookupError, TypeError, RecursionError):
        pass
    return EditedWeights(own, folder[2] if folder else None)


def size_together(sets: Iterable[Weights]) -> int:
    """The bytes that these weights take on one volume, where a file is stored once.

    The commits of a repository are taken to share their small files, so the result is never too large.
    """
    large: dict[str, int] = {}
    small: dict[str, int] = {}
    for each in (repository for weights in sets for repository in weights.repositories):
        large |= each.large_files
        small[each.repo] = max(small.get(each.repo, 0), each.size - sum(each.large_files.values()))
    return sum(large.values()) + sum(small.values())
