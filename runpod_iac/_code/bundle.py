"""A bundle: the files and the pins that a container needs, their identity, and their archive.

The archive is a tar, compressed with gzip because every Python that has pip can read that:

    code/PATH            each file, with mode 644 or 755
    requirements.txt     index options, then the pins to install without their dependencies
    image-packages.txt   pins that the image should have, such as torch. Each is installed only if it is missing.
                         One that is in requirements.txt too is installed only if the image has another torch
    image.txt            the default image, or nothing if the stack names its own
    apt.txt              Debian packages, if there are any
    setup.sh             the script to run after the installs, if there is one
"""

from __future__ import annotations

import hashlib
import io
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from runpod_iac._errors import RpctlError
from runpod_iac._wording import in_units

_CODE = "code/"
_REQUIREMENTS = "requirements.txt"
_IMAGE_PACKAGES = "image-packages.txt"
_IMAGE = "image.txt"
_APT = "apt.txt"
_SETUP = "setup.sh"
# Above this size the best compression costs seconds, and the bundle will not fit in env anyway.
_MAX_BYTES_FOR_BEST_COMPRESSION = 2_000_000


class BundleFile(NamedTuple):
    """One file. Its content is kept, so that the archive holds what was hashed even if the file is edited later."""

    hash: str
    is_executable: bool
    data: bytes

    @classmethod
    def of(cls, data: bytes, is_executable: bool = False) -> BundleFile:
        return cls(hashlib.sha256(data).hexdigest(), is_executable, data)

    def __repr__(self) -> str:
        return f"BundleFile({self.hash[:12]}, {len(self.data)} bytes)"


class Pins(Struct, frozen=True):
    """The result of resolving a resource's requirements."""

    install: tuple[str, ...] = ()
    """Lines such as `httpx==0.28.1`."""
    from_image: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """The index options of the user's requirements, as pip reads them."""
    default_image: str | None = None


class Bundle(Struct, frozen=True, eq=False, dict=True):
    """Code and pins. Compare two by `digest`, since another compressor may give other bytes for the same bundle."""

    files: Mapping[str, BundleFile]
    """By path, with forward slashes and in Unicode's composed form."""
    pins: Pins = Pins()
    apt: tuple[str, ...] = ()
    setup: str = ""

    @cached_property
    def digest(self) -> str:
        """64 hexadecimal digits. States record it, so the way it is computed must never change."""
        parts = [f"{path}\0{file.is_executable:d}{file.hash}" for path, file in sorted(self.files.items())]
        for lines in (self.pins.options, self.pins.install, self.pins.from_image):
            parts += ["", *lines]
        # These add nothing when they are empty, so a bundle that has neither keeps the digest it always had.
        if self.apt:
            parts += ["", "apt", *self.apt]
        if self.setup:
            parts += ["", "setup", self.setup]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()

    @property
    def default_image(self) -> str | None:
        return self.pins.default_image

    def largest(self) -> str:
        """The largest files, for a message."""
        return name_largest({path: len(file.data) for path, file in self.files.items()})

    @cached_property
    def archive(self) -> bytes:
        import tarfile

        members = {
            _REQUIREMENTS: _text_file(*self.pins.options, *self.pins.install),
            _IMAGE_PACKAGES: _text_file(*self.pins.from_image),
            _IMAGE: _text_file(*filter(None, [self.default_image])),
            **({_APT: _text_file(*self.apt)} if self.apt else {}),
            **({_SETUP: BundleFile.of(self.setup.encode())} if self.setup else {}),
            **{_CODE + path: file for path, file in sorted(self.files.items())},
        }
        plain = io.BytesIO()
        with tarfile.open(fileobj=plain, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
            for name, file in members.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(file.data), 0o755 if file.is_executable else 0o644
                tar.addfile(member, io.BytesIO(file.data))
        level = 9 if plain.tell() < _MAX_BYTES_FOR_BEST_COMPRESSION else 3
        return zlib.compress(plain.getbuffer(), level, wbits=16 + zlib.MAX_WBITS)

    @classmethod
    def from_bytes(cls, archive: bytes) -> Bundle:
        """Read an archive. The digest is computed again, so that the caller can verify it."""
        import tarfile

        members = {}
        try:
            plain = zlib.decompress(archive, wbits=16 + zlib.MAX_WBITS)
            with tarfile.open(fileobj=io.BytesIO(plain), mode="r:", encoding="utf-8") as tar:
                for member in tar:
                    if member.isfile() and (content := tar.extractfile(member)):
                        members[member.name] = BundleFile.of(content.read(), bool(member.mode & 0o100))
            lines, from_image, image = (
                members[name].data.decode().splitlines() for name in (_REQUIREMENTS, _IMAGE_PACKAGES, _IMAGE)
            )
            apt, setup = (members[name].data.decode() if name in members else "" for name in (_APT, _SETUP))
        except (zlib.error, tarfile.TarError, KeyError, ValueError):
            raise RpctlError("the bundle of code is damaged", "Deploy the code again from its files.") from None
        options = tuple(line for line in lines if line.startswith("-"))
        pins = Pins(tuple(lines[len(options) :]), tuple(from_image), options, image[0] if image else None)
        files = {name.removeprefix(_CODE): file for name, file in members.items() if name.startswith(_CODE)}
        bundle = cls(files, pins, tuple(apt.splitlines()), setup)
        vars(bundle)["archive"] = archive
        return bundle


def _text_file(*lines: str) -> BundleFile:
    return BundleFile.of("".join(f"{line}\n" for line in lines).encode())


def name_largest(sizes: Mapping[str, int]) -> str:
    largest = sorted(sizes, key=lambda path: (-sizes[path], path))[:5]
    return ", ".join(f"{path} ({in_units(sizes[path])})" for path in largest)
