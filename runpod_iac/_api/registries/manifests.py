"""Resolving a tag to its digest, and checking that the image runs on Runpod's machines."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from runpod_iac._api.registries.repository import Answer, RegistryError, Repository

_PLATFORM = "linux/amd64"
_ACCEPT = ", ".join(
    [
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    ]
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_MAX_MANIFESTS = 16
"""The most manifests that are read for an index whose entries do not name their platforms."""
_MAX_PLATFORMS_SHOWN = 8
_PUSH_AGAIN = "Push the image again."


def resolve_digest(repository: Repository, reference: str, is_deployed: Callable[[str], bool]) -> str:
    """Return the digest of a tag or a digest, after checking that the image exists and is for linux/amd64.

    Docker Hub counts a GET of a manifest as a pull, but not a HEAD. So a deployed digest is not read again.
    """
    head = repository.request("HEAD", f"manifests/{reference}", _ACCEPT)
    if head.status == 404 or head.status in range(502, 505):
        raise _failure(repository, head, reference)
    named = _digest_in(head) if head.status == 200 else None
    if named and is_deployed(named):
        return named
    # The tag could move between the two requests, and a digest cannot.
    digest, manifest = _fetch_manifest(repository, reference if _DIGEST.fullmatch(reference) else named or reference)
    if not is_deployed(digest):
        _require_platform(repository, manifest)
    return digest


def _require_platform(repository: Repository, manifest: dict[str, Any]) -> None:
    found = []
    for platform in _platforms(repository, manifest):
        if platform == _PLATFORM:
            return
        found.append(platform)
    # An entry for "unknown/unknown" is an attestation.
    others = [each for each in dict.fromkeys(found) if re.fullmatch(r"(?!unknown)\w{1,20}/\w{1,20}", each, re.ASCII)]
    only = f", only for {', '.join(others[:_MAX_PLATFORMS_SHOWN])}" if others else ""
    raise RegistryError(
        f"it has no image for {_PLATFORM}{only}", f"Build it with `docker build --platform {_PLATFORM}`, and push it."
    )


def _fetch_manifest(repository: Repository, reference: str) -> tuple[str, dict[str, Any]]:
    answer = repository.request("GET", f"manifests/{reference}", _ACCEPT)
    if answer.status != 200:
        raise _failure(repository, answer, reference)
    manifest = answer.json()
    if manifest.get("schemaVersion") == 1:
        raise RegistryError("its manifest has schema 1, which Docker no longer pulls", _PUSH_AGAIN)
    if not (isinstance(manifest.get("manifests"), list) or isinstance(manifest.get("config"), dict)):
        message = f"the answer from {repository.host} is not the manifest of an image"
        raise RegistryError(message, "Check that this is a container registry, and that no proxy answers in its place.")
    expected = reference if _DIGEST.fullmatch(reference) else _digest_in(answer)
    return _verify_digest(repository, answer, expected), manifest


def _platforms(repository: Repository, manifest: dict[str, Any]) -> Iterator[str]:
    """Yield the image's platforms. Those that an index names come first, since each other one takes a request."""
    unread: list[str] = []
    for _ in range(_MAX_MANIFESTS):
        if isinstance(entries := manifest.get("manifests"), list):
            for entry in (each for each in entries if isinstance(each, dict)):
                if platform := _platform_in(entry.get("platform")):
                    yield platform
                elif _DIGEST.fullmatch(digest := str(entry.get("digest"))):
                    unread.append(digest)
        else:
            yield _platform_in(_fetch_config(repository, str(manifest["config"].get("digest"))))
        if not unread:
            return
        manifest = _fetch_manifest(repository, unread.pop(0))[1]


def _fetch_config(repository: Repository, digest: str) -> dict[str, Any]:
    if not _DIGEST.fullmatch(digest):
        raise RegistryError("its manifest names no configuration", _PUSH_AGAIN)
    answer = repository.request("GET", f"blobs/{digest}")
    if answer.status == 404:
        raise RegistryError(f"{repository.host} has its manifest, and not its configuration", _PUSH_AGAIN)
    if answer.status != 200:
        raise repository.unexpected(answer)
    _verify_digest(repository, answer, digest)
    return answer.json()


def _platform_in(table: Any) -> str:
    is_named = isinstance(table, dict) and table.get("os") and table.get("architecture")
    return f"{table['os']}/{table['architecture']}".lower().replace("x86_64", "amd64") if is_named else ""


def _digest_in(answer: Answer) -> str | None:
    """Return the digest in the answer's header. Some registries, such as Amazon's, leave that header out."""
    digest: str = answer.headers.get("docker-content-digest", "").strip()
    return digest if _DIGEST.fullmatch(digest) else None


def _verify_digest(repository: Repository, answer: Answer, expected: str | None) -> str:
    algorithm = expected.partition(":")[0] if expected else "sha256"
    digest = f"{algorithm}:{hashlib.new(algorithm, answer.content).hexdigest()}"
    if expected and digest != expected:
        message = f"what {repository.host} sent does not match its digest"
        raise RegistryError(message, "Try again. If it stays so, a proxy or the registry alters what it serves.")
    return digest


def _failure(repository: Repository, answer: Answer, reference: str) -> RegistryError:
    if answer.status != 404:
        return repository.unexpected(answer)
    what = "digest" if _DIGEST.fullmatch(reference) else "tag"
    return RegistryError(f"the {what} was not found on {repository.host}", "Push it, or correct the name.")
