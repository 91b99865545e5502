"""References to container images, by the grammar that Docker and the OCI registries share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, describe
from runpod_iac._kinds.field_types.values import DisplayNames, Text
from runpod_iac._redaction import looks_like_credential
from runpod_iac._structs import Stored

DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")

_EXAMPLE = 'Write it like "ghcr.io/acme/app:v1".'
_MAX_NAME_LENGTH = 255
_MAX_TAG_LENGTH = 128
_MAX_LENGTH_TO_CORRECT = 1000
_DIGEST_LENGTHS = {"sha256": 64, "sha384": 96, "sha512": 128}

_LABEL = r"[A-Za-z0-9]++(?:-++[A-Za-z0-9]++)*+"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*+|\[[0-9A-Fa-f:]++\])(?::[0-9]++)?")
_COMPONENT = re.compile(r"[a-z0-9]++(?:(?:__|[._]|-++)[a-z0-9]++)*+")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*+")
_COPIED_PREFIX = r"(?:\$ )?(?:(?:sudo )?(?:docker|podman) (?:image )?pull |FROM |image: )(?:--\S++ )*+"
_WEB_PAGES = (
    (r"hub\.docker\.com/_/([^/?#]+).*", r"\1"),
    (r"hub\.docker\.com/(?:r|repository/docker)/([^/?#]+/[^/?#]+).*", r"\1"),
    (r"github\.com/([^/]+)/[^/]+/pkgs/container/([^/?#]+).*", r"ghcr.io/\1/\2"),
    (r"quay\.io/repository/([^/?#]+/[^/?#]+)\?.*", r"quay.io/\1"),
)


class Reference(NamedTuple):
    """The parts of `HOST/PATH:TAG@DIGEST`, not yet validated. A part that is left out is None."""

    host: str | None
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def of(cls, text: str) -> Reference:
        name, at, digest = text.partition("@")
        host, slash, rest = name.partition("/")
        before_port, colon, port = host.rpartition(":")
        # In `app:fix/login` the colon starts a tag, as no port follows it.
        is_host = (port.isdigit() or before_port.startswith("[")) if colon else "." in host or host == "localhost"
        path, has_tag, tag = (rest if slash and is_host else name).partition(":")
        return cls(host if slash and is_host else None, path, tag if has_tag else None, digest if at else None)

    def __str__(self) -> str:
        host = f"{self.host}/" if self.host else ""
        return host + self.path + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    def in_full(self) -> Reference:
        """Fill in Docker's defaults. If there is a digest the tag is dropped, because only the digest counts."""
        host, path = (self.host or DOCKER_HUB[0]).lower(), self.path
        if host in DOCKER_HUB:
            host, path = DOCKER_HUB[0], path if "/" in path else f"library/{path}"
        return Reference(host, path, None if self.digest else self.tag or "latest", self.digest)


class PinnedImage(str):
    """`NAME@DIGEST`, which remembers the reference that it stands for."""

    written: str

    @property
    def with_tag(self) -> str:
        reference = Reference.of(self.written)
        return str(reference._replace(tag=reference.tag or "latest", digest=Reference.of(self).digest))


class Pin(Stored, frozen=True):
    """The digest of an image's tag when a plan was made. Revisions and saved plans store it."""

    digest: str
    """Empty if the tag itself is to be deployed, for example because an import found the tag deployed."""
    image: str = ""
    """The image as the stack gives it. Empty if it is built from a secret."""
    fingerprint: str = ""
    """The salted hash of an image that is built from a secret."""

    def applied_to(self, image: str) -> str:
        """Return the reference to deploy. A reference that has a digest of its own stays as it is."""
        if not self.digest or (reference := Reference.of(image)).digest:
            return image
        pinned = PinnedImage(reference._replace(tag=None, digest=self.digest))
        pinned.written = image
        return pinned

    def shown(self, image: str) -> str:
        """Return the reference with both its tag and its digest."""
        return image if not self.digest or "@" in image else f"{image}@{self.digest}"


def fault(text: str) -> str | None:
    """Explain why this reference is invalid, without quoting it. None if it is valid."""
    host, path, tag, digest = Reference.of(text)
    if "$" in text or "{" in text:
        return "it holds a variable that nothing expands"
    if host and host.lower() in ("hub.docker.com", "github.com", "www.github.com"):
        return "it is the address of a web page, not of a registry"
    if re.fullmatch(r"[0-9a-f]{64}", text) or (path == "sha256" and tag and not host):
        return "it is the id of a local image, not a name in a registry"
    if host and not _HOST.fullmatch(host):
        return "its registry is not a host name"
    if not all(_COMPONENT.fullmatch(part) for part in path.lower().split("/")) or not path.isascii():
        return "each part of its name must be letters and digits, joined by `.`, `_` or `-`"
    if path != path.lower():
        return "its name must be in lower case"
    if len(path) > _MAX_NAME_LENGTH:
        return f"its name is longer than {_MAX_NAME_LENGTH} characters"
    if tag and re.search(r"(?:\A|:)sha\d{3}:", tag):
        return "a digest follows `@`, not `:`"
    if tag is not None and not _TAG.fullmatch(tag):
        return "a tag holds only letters, digits, `_`, `.` and `-`, and does not start with `.` or `-`"
    if tag and len(tag) > _MAX_TAG_LENGTH:
        return f"its tag is longer than {_MAX_TAG_LENGTH} characters"
    if digest is not None and not _is_digest(digest):
        return "after `@` comes a whole digest: `sha256:` and 64 lower-case hexadecimal digits"
    return None


def _is_digest(text: str) -> bool:
    algorithm, _, digits = text.partition(":")
    return len(digits) == _DIGEST_LENGTHS.get(algorithm) and bool(re.fullmatch("[0-9a-f]+", digits))


def remedy(text: str) -> str:
    """Suggest a fix. The text repeats the reference, so it must not be shown if the reference is a secret."""
    if not _may_be_repeated(text):
        return f"{_EXAMPLE} A password goes in a [registry]."
    if guess := _guess(text):
        return guess
    fixed = _corrected(text)
    name = str(Reference.of(fixed)._replace(tag=None, digest=None))
    if "@sha256:" in fixed and fault(name) is None:
        return f'Write "{name}@sha256:" followed by all 64 digits.'
    return _EXAMPLE


def _may_be_repeated(text: str) -> bool:
    return len(text) <= _MAX_LENGTH_TO_CORRECT and not re.search(r":[^/@]*+@[^/]*+/", text)


def _guess(text: str) -> str:
    """Ask whether another reference was meant. Empty if none is likely."""
    if variable := re.search(r"\$\{*+ *+([A-Za-z_]\w*+)|\{\{ *+([A-Za-z_]\w*+)", text):
        return f"Did you mean ${{var.{variable[1] or variable[2]}}}? Declare it in [vars], and set it with --var."
    fixed = _corrected(text)
    return f'Did you mean "{fixed}"?' if fault(fixed) is None and not looks_like_credential("", fixed) else ""


def _corrected(text: str) -> str:
    text = " ".join(re.sub("[\u200b\u2060\ufeff]", "", text).split()).strip("\"'`")
    if prefix := re.match(_COPIED_PREFIX, text):
        text = text[prefix.end() :].partition(" ")[0]
    text = re.sub(r"\A\w++://", "", re.sub(r" ?([:/@]) ?", r"\1", text)).rstrip("/:")
    for page, image in _WEB_PAGES:
        text = re.sub(rf"\A{page}", image, text)
    host, path, tag, digest = Reference.of(re.sub(r":(?=sha\d{3}:)", "@", text))
    if digest and re.fullmatch("[0-9A-Fa-f]{64}", digest):
        digest = f"sha256:{digest}"
    elif digest and not tag and ":" not in digest:
        tag, digest = digest, None
    # Docker's own action for GitHub turns a branch's name into a tag in this way.
    tag = tag and re.sub(r"[^A-Za-z0-9_.-]++", "-", tag).lstrip(".-")
    return str(Reference(host, re.sub("/+", "/", path.lower()).strip("/"), tag, digest and digest.lower()))


class Image(Text):
    """An image reference. Docker's defaults are ignored in comparisons: Docker Hub, `library/` and `latest`."""

    def parse(self, raw: Any) -> Any:
        if not isinstance(raw, str) or re.search(r"\s|:\Z|\A\w+://", raw.strip()):
            # The loader keeps the remedy of a secret value and drops the message, so the fix goes in the message.
            guess = _guess(raw) if isinstance(raw, str) and _may_be_repeated(raw) else ""
            raise BadValueError(
                f"{describe(raw)} is not an image reference{'. ' if guess else ''}{guess}",
                'Write the name alone, with no command, spaces or "https://", like "ghcr.io/acme/app:v1".',
            )
        return super().parse(raw)

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterator[Finding]:
        if why := fault(value):
            yield Finding(path, f"`{path}` is not an image reference: {why}", _EXAMPLE if is_secret else remedy(value))

    def live_form(self, value: Any) -> Any:
        return re.sub(r"\A((index\.)?docker\.io/)?(library/)?|:latest\Z", "", value.strip())

    def same(self, desired: Any, live: Any) -> bool:
        if isinstance(desired, PinnedImage) and live:
            # A tag before the digest has no effect, so removing it is not worth a cold start.
            return Reference.of(desired).in_full() == Reference.of(live.strip()).in_full()
        return super().same(desired, live)

    def show(self, value: Any, names: DisplayNames) -> Any:
        return str(value) if isinstance(value, PinnedImage) else super().show(value, names)
