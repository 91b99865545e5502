"""The value of the field `code`: as a stack asks for it, and as a live container carries it.

`_code` is imported inside the methods that need it, so that a stack with no code does not load it.
"""

from __future__ import annotations

import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DisplayNames, Text
from runpod_iac._structs import HiddenFields, PartlyCompared

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle
    from runpod_iac._code.cuda import Need

KEY_PREFIX = "RPCTL_CODE"
"""Every env key of a carrier starts with this, and the words that start the bootstrap contain it."""
DEFAULT_PYTHON = "3.12"

_SEAL = KEY_PREFIX + "_SEAL"
_SHOWN_DIGITS = 12


class Release(NamedTuple):
    """Identifies the code that runs.

    The bootstrap's version is left out, so that upgrading rpctl does not restart workers.

    States hold a hash of `hashed`, so its order and its defaults must never change.
    """

    digest: str
    entry_field: str = ""
    entry: str = ""
    concurrency: int = 1
    python: str = DEFAULT_PYTHON
    cache_volume: str | None = None
    has_weights: bool = False
    """Only a container with weights is sent the part of the bootstrap that provides them."""

    @property
    def hashed(self) -> tuple[object, ...]:
        return self if self.has_weights else self[:-1]


class Carrier(HiddenFields, Struct, frozen=True):
    """The env keys and the start words that hold a container's code. They are sent back exactly as they were read."""

    env: Mapping[str, str]
    words: tuple[str, ...]
    release: Release | None
    """None if the env keys or the start words were edited by hand, or cannot be read."""
    file: str | None = None
    """Where the container finds the bundle, unless that is in `env`."""

    @classmethod
    def read(cls, env: Mapping[str, str], words: tuple[str, ...]) -> Carrier:
        from runpod_iac._code.carrier import launch_in

        if not (launch := launch_in(env)):
            return cls(env, words, None)
        release = Release(*(getattr(launch, name) for name in Release._fields))
        return cls(env, words, release if words and env.get(_SEAL) == _seal_of(env) else None, launch.path)

    def bundle(self) -> Bundle | None:
        from runpod_iac._code.bundle import Bundle
        from runpod_iac._code.carrier import launch_in

        launch = launch_in(self.env) if self.release else None
        return Bundle.from_bytes(launch.archive) if launch and launch.archive else None


def is_carrier_key(name: str) -> bool:
    if not name.startswith(KEY_PREFIX):
        return False
    from runpod_iac._code import carrier

    return name == _SEAL or carrier.is_carrier_key(name)


def _seal_of(env: Mapping[str, str]) -> str:
    """Hash the env keys, so that an edit shows without unpacking the bundle or knowing the bootstrap's version."""
    sealed = sorted((key, value.strip()) for key, value in env.items() if key != _SEAL)
    return hashlib.sha256(json.dumps(sealed).encode()).hexdigest()[:16]


class Code(HiddenFields, PartlyCompared, Struct, frozen=True, dict=True):
    """The code that a stack asks for. The loader sets only `source`, and the commands that deploy add the rest."""

    source: str
    """The folder or the file, as it was written."""
    release: Release | None = None
    bundle: Bundle | None = None
    """None if a revision's bundle has been lost, which matters only when the code must be sent."""
    default_image: str | None = None
    mount: str | None = None
    """Where `code_volume` is mounted."""
    key: str = ""
    """The name of the bundle's file on that volume."""
    cuda: Need | None = None
    """The least CUDA version that the image and the pins need. A plan adds it, once the image is known."""

    not_compared = ("bundle", "cuda")

    @property
    def file(self) -> str | None:
        """Where a container would find the bundle on `code_volume`."""
        return self.mount and posixpath.join(self.mount, self.key)

    @cached_property
    def fits_in_env(self) -> bool:
        """Reading this packs the bundle, so a plan should read it only when it writes the code."""
        from runpod_iac._code.carrier import encoded_size

        return self.bundle is None or encoded_size(self.bundle.archive) <= self.room_in_env

    @property
    def room_in_env(self) -> int:
        from runpod_iac._code.carrier import MAX_SIZE_IN_ENV, Launch, room_for_archive

        return room_for_archive(Launch(**self.release._asdict())) if self.release else MAX_SIZE_IN_ENV

    @cached_property
    def carrier(self) -> Carrier:
        from runpod_iac._code.carrier import START, Launch, env_of

        if not (self.release and self.bundle):
            return Carrier({}, (), self.release)
        file = None if self.fits_in_env else self.file
        archive = self.bundle.archive if self.fits_in_env else None
        env = env_of(Launch(**self.release._asdict(), archive=archive, path=file))
        return Carrier(env | {_SEAL: _seal_of(env)}, START, self.release, file)


def carrier_of(value: Code | Carrier) -> Carrier:
    return value.carrier if isinstance(value, Code) else value


class Literal(Text):
    """Text that affects a bundle. It must be known at plan time, and it is shown in plans and in the history."""

    takes_references = False

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterator[Finding]:
        if is_secret:
            message = f"`{path}` is built from a secret, and it is kept with the code in the history"
            yield Finding(path, message, "Use ${var.x} with --var, not ${env.X} or a file.", involves=("code",))


class CodeType(Literal):
    """A `Code` when it is desired, and a `Carrier` when it is live."""

    label = "path"

    def __init__(self) -> None:
        super().__init__(r"[^\0]+", "src")

    def parse(self, raw: Any) -> Code | None:
        return (source := super().parse(raw)) and Code(source)

    def same(self, desired: Any, live: Any) -> bool:
        if not (isinstance(desired, Code) and isinstance(live, Carrier)):
            return super().same(desired, live)
        # A bundle near the limit may fit in env when one machine packs it and not when another does.
        return live.release is not None and desired.release == live.release and live.file in (None, desired.file)

    def live_form(self, value: Any) -> Any:
        carrier = carrier_of(value)
        if carrier.release:
            return [*carrier.release.hashed, carrier.file]
        return [_seal_of(carrier.env), carrier.env.get(_SEAL), bool(carrier.words)]

    def applied_form(self, value: Any) -> Any:
        if not isinstance(value, Code):
            return self.live_form(value)
        return [*value.release.hashed, value.file] if value.release else value.source

    def show(self, value: Any, names: DisplayNames) -> Any:
        if not (release := value.release):
            return value.source if isinstance(value, Code) else "(edited outside rpctl)"
        file = carrier_of(value).file
        shown = {
            "digest": release.digest[:_SHOWN_DIGITS],
            release.entry_field: release.entry,
            "concurrency": release.concurrency != 1 and release.concurrency,
            "python": release.python != DEFAULT_PYTHON and release.python,
            "folder": file and posixpath.dirname(file),
            "cache": release.cache_volume,
            "weights": release.has_weights,
        }
        return {key: item for key, item in shown.items() if item}
